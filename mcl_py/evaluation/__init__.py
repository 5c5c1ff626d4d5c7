"""Replays and experiments, with their metrics, result files and plots."""
