"""Recursive Bayesian filters that are independent of the sensor: particle, Kalman and IMM filters."""
