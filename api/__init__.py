"""The HTTP API and the public pages. Read `app.py` first: it assembles the rest."""
