version: 1
description: A known start; furniture and doors have changed since the map was made
known_start: true
furniture_removed: 0.3
furniture_moved: 0.5
doors_opened: 0.3
doors_closed: 0.2
