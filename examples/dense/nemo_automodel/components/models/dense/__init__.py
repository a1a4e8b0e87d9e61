"""A dense transformer: the baseline submission."""
