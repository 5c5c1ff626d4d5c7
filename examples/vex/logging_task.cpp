// Logs LemLib's pose and the distance sensors to the SD card. Call start_logging() in initialize().
#include <cinttypes>
#include <cstdio>

#include "lemlib/api.hpp"
#include "main.h"

extern lemlib::Chassis chassis;
static pros::Distance front(1), left(2), back(3), right(4);  // the ports

void start_logging() {
    pros::Task::create([] {
        FILE* file = nullptr;
        for (int index = 0; index < 1000 && !file; ++index) {  // never overwrite an earlier log
            char path[32];
            std::snprintf(path, sizeof path, "/usd/log%d.csv", index);
            if (FILE* existing = std::fopen(path, "r")) std::fclose(existing);
            else if (!(file = std::fopen(path, "w"))) return;  // no SD card
        }
        if (!file) return;
        std::fputs("time_ms,x,y,theta,front,left,back,right\n", file);
        std::uint32_t wake_time = pros::millis();
        for (int row = 1;; ++row) {
            const lemlib::Pose pose = chassis.getPose();
            std::fprintf(file, "%" PRIu32 ",%.2f,%.2f,%.2f,%" PRId32 ",%" PRId32 ",%" PRId32 ",%" PRId32 "\n",
                         pros::millis(), pose.x, pose.y, pose.theta, front.get(), left.get(), back.get(), right.get());
            if (row % 50 == 0) std::fflush(file);
            pros::Task::delay_until(&wake_time, 20);
        }
    });
}
