"""Turns metrics into scores, and manages the anchor sets. Start with `score.py`."""
