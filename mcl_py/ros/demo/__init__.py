"""Runs the simulator and an estimator together, for the demo, the launch files and the tests."""
