"""Shows results to the public and to analysts. Start with `visibility.py`."""
