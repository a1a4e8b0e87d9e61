"""The operator's commands, with one module for each subject. Read `serve.py` first."""
