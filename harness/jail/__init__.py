"""The jails that all miner code runs in. Read `process.py` first.

A jail is made by `bubblewrap.py`, or by `seccomp_jail` on a host that refuses namespaces.
"""
