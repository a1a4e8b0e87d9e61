"""Builds a pack from the Hub, a local folder or the embedded rows. Read `builder.py` first."""
