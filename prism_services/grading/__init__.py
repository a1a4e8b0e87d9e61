"""Turns a run's frozen evidence into its metrics, with no pod. Start with `grade.py`."""
