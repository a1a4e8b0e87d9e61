"""What applies to every request: limits, error bodies and the log. Read `limits.py` first."""
