"""The nodes, with their lifecycle, parameters and processes."""
