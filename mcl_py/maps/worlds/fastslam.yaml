# The classic FastSLAM demonstration: open ground, with landmarks round a circle of 10 m radius about (0, 10).
version: 1
tags:  # id, x, y
  - [0, 10, -2]
  - [1, 15, 10]
  - [2, 12, 19]
  - [3, 2, 24]
  - [4, -9, 21]
  - [5, -14, 8]
  - [6, -7, -1]
  - [7, 0, 12]
