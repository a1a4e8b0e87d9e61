"""Judges a submission's source, before its run and again after it. Start with `screen.py`."""
