"""Decides what each hotkey is told in an epoch, and signs it. Start with `leaves.py`."""
