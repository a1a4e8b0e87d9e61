"""The jails that all miner code runs in. Read `process.py` first.

A jail is made by `bubblewrap.py`, or by `seccomp_jail` on a host that refuses namespaces.

The kernel always refuses a process or a write over a limit, but the failure is named for that limit
only if the jail still stands at it when the examiner looks. The sum of CPU time misses finished
children that their parent did not wait for, and the phase's wall limit still binds.
"""
