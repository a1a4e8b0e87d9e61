"""G5 measures how much of a long context a model can use. Read `synthetic.py` first."""
