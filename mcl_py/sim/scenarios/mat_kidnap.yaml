version: 1
description: The mat scenario, but after its first leg the robot is kidnapped by 57 cm
extends: mat
duration: 21.8
legs:  # seconds, forward, left, turn
  - [3, 0, 0, 0]
  - [2.4, 0, 0, 1.5708]
  - [6, 0.63, 0, 0]
  - [3, 0, 0, 0]
  - [2.4, 0, 0, 1.5708]
  - [5, 0.5, 0, 0]
kidnap_times: [11.4]
kidnap_move: [-0.403, -0.403, 0]
