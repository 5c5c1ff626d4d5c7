"""The topics and services of the nodes."""
