"""Applies static rules to the syntax tree of what a miner added. Read `check.py` first.

A finding ends a miner's only slot, so a rule in doubt stays silent. The rules follow import
aliases, simple assignments, `getattr`, `__import__` and `importlib`, and join constant strings.
They miss the following, which the jail, the meter and the exam are there to contain:

- Strings built at run time, short code given to `exec`, and scripts in other languages.
- A name passed between files, an address held in a tuple, and a string after 400 characters.
- Telemetry replaced through `vars`, or reported only by a function that nothing calls.
- A search of the disk that uses none of the exam's names.
- Unmasked attention, centred convolutions, and a mixer whose names give no hint.
- Data under the limits, or in comments, docstrings, lock files or files named like a tokenizer's.
"""

from prism_core.screening.static.check import check_source
from prism_core.screening.static.finding import CheatKind, StaticFinding

__all__ = ["CheatKind", "StaticFinding", "check_source"]
