"""Fitting readings to the map: refining a pose, searching for one, data association and the wall reset."""
