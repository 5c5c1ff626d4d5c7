"""Estimators that build a map while they localize."""
