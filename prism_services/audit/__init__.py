"""The work of the operator's own compute, on which all pay rests. Start with `verification.py`."""
