"""Screens a submission's source, unrun, before any pod is rented. Read `source.py` first."""
