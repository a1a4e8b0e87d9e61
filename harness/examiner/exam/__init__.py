"""The exam phase, which questions a frozen model in a fresh jail. Read `phase.py` first."""
