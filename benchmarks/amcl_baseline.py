"""Time PyPI's `amcl` on a drive that `update.py` writes to stdin as JSON, and print the result as JSON.

`amcl` needs Python below 3.14, so this script runs in its own interpreter and does not import mcl_py.
"""

import json
import statistics
import sys
import time

import amcl

PARTICLE_COUNT = 2000
BEAM_COUNT = 60


def main() -> None:
    request = json.load(sys.stdin)
    motion = amcl.MotionParameters(*[0.2] * 5)
    laser = amcl.LaserParameters(0.5, 0.05, 0.05, 0.5, 0.2, 0.1, 0.0, BEAM_COUNT)
    localizer = amcl.AMCL(PARTICLE_COUNT, PARTICLE_COUNT, 0.0, 0.0, motion, laser, "differential")
    localizer.set_map(amcl.create_occupancy_grid_from_list(request["cells"], request["resolution"], *request["origin"]))
    covariance = amcl.create_diagonal_covariance(0.06, 0.06, 0.02)
    localizer.set_initial_pose(amcl.Vector3D(*request["initial_pose"]), covariance)

    durations = []
    for update in request["updates"]:
        localizer.set_laser_pose(amcl.Vector3D(*update["mount"]))
        scan = amcl.create_laser_scan_from_list(update["rays"], update["range_max"])
        odometry = amcl.Vector3D(*update["odometry"])
        start_time = time.process_time()
        localizer.update(scan, odometry)
        durations.append(time.process_time() - start_time)

    pose = localizer.get_pose_mean()
    print(json.dumps({"median_seconds": statistics.median(durations), "position": [pose.x, pose.y]}))


if __name__ == "__main__":
    main()
