"""Lets anyone check that a score follows from its evidence. Start with `verify.py`."""
