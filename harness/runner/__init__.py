"""PRISM's code in the jail, untrusted as miner code can replace it. Read `__main__.py` first."""
