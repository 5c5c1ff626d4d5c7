"""Localization with sparse measurements: range sensors, landmarks and pose fixes."""
