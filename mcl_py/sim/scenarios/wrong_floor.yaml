version: 1
description: An initial pose on the map of another floor, where no pose is correct
known_start: true
wrong_floor: true
