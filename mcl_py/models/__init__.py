"""Motion and sensor models. Each acts on all particles at once."""
