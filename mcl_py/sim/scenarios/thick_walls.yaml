version: 1
description: A known start on a map whose obstacles are 15 cm too large
known_start: true
map_wall_padding: 0.15
