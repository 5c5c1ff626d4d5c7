"""Localization with a lidar."""
