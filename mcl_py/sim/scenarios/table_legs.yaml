version: 1
description: A known start; the lidar sees only the legs of furniture that is mapped as solid
known_start: true
world: warehouse
furniture_on_legs: 1
route: [[1.5, 4.05], [17.5, 4.05], [17.5, 6.95], [1.5, 6.95]]  # along two aisles
start: [1.5, 4.05, 0]
