version: 1
description: A known start, and three wheel slips of 1.5 s
slip_times: [10, 25, 40]
slip_duration: 1.5
known_start: true
