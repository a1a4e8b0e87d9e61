"""What every run stands on: rounds, packs, the battery and the rules. Start with `rounds.py`."""
