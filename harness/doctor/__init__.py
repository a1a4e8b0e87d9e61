"""Proves each property of the jail on this host by trying it. Read `diagnosis.py` first."""
