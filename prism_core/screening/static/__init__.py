"""Applies static rules to the syntax tree of what a miner added. Read `check.py` first.

A finding ends a miner's only slot, so a rule in doubt stays silent. docs/static-rules.md says what
slips through.
"""

from prism_core.screening.static.check import check_source
from prism_core.screening.static.finding import CheatKind, StaticFinding

__all__ = ["CheatKind", "StaticFinding", "check_source"]
