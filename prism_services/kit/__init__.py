"""The miner's kit, which needs no store and no server. Start with `check.py`, then `run.py`."""
