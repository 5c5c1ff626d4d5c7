version: 1
description: A tour of the mat with the camera on, which gives the range to tags
extends: mat
duration: 40
legs: none
camera_rate: 5
