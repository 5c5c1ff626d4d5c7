"""Robots, messages and recordings that several test modules share."""
