"""The operator's tools, such as rehearsals, backups and `prism eval`. Start with `readiness.py`."""
