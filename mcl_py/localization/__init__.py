"""Estimators of the pose on a known map."""
