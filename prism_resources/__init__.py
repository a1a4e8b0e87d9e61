"""Holds PRISM's stored state and its clients for outside systems, as plain Python classes.

Read `deployment.py` first, for what a deployment owns, and then `platform.py`, for the systems that
it connects to. `settings.py` configures both, and `home.py` says where files are kept.
"""
