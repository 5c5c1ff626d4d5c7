version: 1
description: A known start; the robot drives through a wing that is not in the map
known_start: true
duration: 120
unmapped_area: 0.35
