"""Trains and examines a submission on a pod. Start with `schedule.py`, and then `driver.py`."""
