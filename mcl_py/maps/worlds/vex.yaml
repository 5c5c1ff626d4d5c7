# A VEX field: 140.4 in between the walls, centred on the origin. Goals and game pieces change each season.
version: 1
units: in
walls:
  - [[-70.2, -70.2], [70.2, -70.2], [70.2, 70.2], [-70.2, 70.2], [-70.2, -70.2]]
