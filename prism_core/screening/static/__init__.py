"""Rules on the syntax tree of what a miner added. docs/static-rules.md says what slips through.

A finding ends a miner's only slot, so a rule that is in doubt stays silent.
"""

from prism_core.screening.static.check import check_source
from prism_core.screening.static.finding import CheatKind, StaticFinding

__all__ = ["CheatKind", "StaticFinding", "check_source"]
