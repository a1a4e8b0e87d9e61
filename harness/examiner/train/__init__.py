"""The training phase, which meters a jail's training and freezes it. Read `phase.py` first."""
