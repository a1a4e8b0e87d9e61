"""Turns a model's responses and the answer key into metrics. Read `grades.py` first."""
