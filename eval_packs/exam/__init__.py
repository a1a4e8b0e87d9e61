"""Draws an exam and its answer key from a pack and a seed. Read `drawing.py` first."""
