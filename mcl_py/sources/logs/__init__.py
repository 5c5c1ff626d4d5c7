"""Text recordings: CARMEN logs, VEX logs and reference trajectories."""
