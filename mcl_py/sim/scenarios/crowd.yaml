version: 1
description: A known start among 25 people and 15 objects that the map does not show
people: 25
objects: 15
known_start: true
