version: 1
description: A known start; a third of the mapped walls are glass, which rays pass through
known_start: true
glass_walls: 0.33
