"""Turns measurements into an integer score, identical on any machine. Read `final.py` first."""
