"""The HTTP intake and its read routes."""
