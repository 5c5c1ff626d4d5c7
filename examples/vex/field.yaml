# A VEX field with fixed elements, at the height of the sensors. The elements are an example, not a season's layout.
version: 1
units: in
walls:
  - [[-70.2, -70.2], [70.2, -70.2], [70.2, 70.2], [-70.2, 70.2], [-70.2, -70.2]]  # the perimeter
  - [[-6, 70.2], [-6, 62], [6, 62], [6, 70.2]]  # a goal against the far wall
  - [[-6, -70.2], [-6, -62], [6, -62], [6, -70.2]]  # and one against the near wall
circles:  # x, y, radius
  - [24, 0, 2]  # posts
  - [-24, 0, 2]
