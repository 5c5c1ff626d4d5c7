# A placement to compare with robot.yaml. Inches and degrees: x is to the robot's right, and y is ahead.
version: 1
sensors:
  front: {x: -2, y: 6, heading: 0}
  left: {x: -5.5, y: -1, heading: 270}
