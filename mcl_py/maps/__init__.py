"""Map types and their file formats."""
