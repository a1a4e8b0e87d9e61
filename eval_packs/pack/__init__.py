"""Defines a pack's files and rows, and reads them from upstream formats. Read `tasks.py` first."""
