"""Everything that a miner asks of PRISM, and the one-slot rule. Start with `accept.py`."""
