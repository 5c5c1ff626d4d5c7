version: 1
description: The empty VEX field, which has fourfold symmetry, with no initial pose
extends: vex
duration: 10
start: [-0.9, -0.4, 0.3]
known_start: false
pieces: 0
shove_times: none
