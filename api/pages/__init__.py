"""The public pages, in HTML with no script or outside resource. Read `routes.py` first."""
