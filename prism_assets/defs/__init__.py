"""The Dagster definitions, with one module for each subject. Start with `submissions.py`."""
