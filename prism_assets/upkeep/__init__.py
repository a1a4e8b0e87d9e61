"""Keeping a deployment in order, by sensor and by hand."""
