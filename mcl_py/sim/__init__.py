"""A simulated robot with fault injection. It shares no noise model with the estimators."""
