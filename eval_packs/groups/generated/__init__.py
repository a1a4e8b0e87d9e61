"""Generates G3 and G4 from a seed, so there are no rows to memorise. Read `families.py` first."""
