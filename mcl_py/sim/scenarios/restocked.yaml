version: 1
description: A known start in a warehouse where half of the pallet slots differ from the map
known_start: true
world: warehouse
furniture_removed: 0.25
furniture_added: 0.25
route: [[1.5, 4.05], [17.5, 4.05], [17.5, 6.95], [1.5, 6.95]]  # along two aisles
start: [1.5, 4.05, 0]
