# Inches and degrees, for a robot at (0, 0) with heading 0: x is to its right, and y is ahead.
version: 1
sensors:
  front: {x: -2.0, y: 6.0, heading: 0.0, scale: 0.987}
  left: {x: -5.5, y: -1.0, heading: 270.0, scale: 0.979}
  back: {x: 0.0, y: -6.5, heading: 180.0, scale: 0.983}
  right: {x: 5.5, y: 1.0, heading: 90.0, scale: 0.985}
cone: 4.0
