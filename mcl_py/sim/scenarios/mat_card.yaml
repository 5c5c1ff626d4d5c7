version: 1
description: A drive towards a tag's card, which stands 9 cm in front of the wall and is not on the map
extends: mat
duration: 12
start: [0.7, 0.5, 1.5708]
legs: [[2, 0, 0, 0], [10, 1, 0, 0]]
