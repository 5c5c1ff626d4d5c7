# A walled square, 2 m a side, with the origin in a corner. Tag 11 is where it stands on the real mat;
# the places of the others are this package's own.
version: 1
walls:
  - [[0, 0], [2, 0], [2, 2], [0, 2], [0, 0]]
tags:  # id, x, y
  - [11, 0.70, 1.91]
  - [12, 1.91, 0.60]
  - [13, 1.35, 0.09]
  - [14, 0.09, 0.55]
