"""Checks scores on the operator's compute before they are paid. Start with `verification.py`."""
