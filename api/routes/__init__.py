"""The JSON routes, with one module for each subject. Read `intake.py` first."""
