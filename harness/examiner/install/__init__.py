"""Installs a submission's packages in a jail. Read `dependencies.py` first."""
