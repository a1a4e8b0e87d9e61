"""Turns all the scores into one outcome for each hotkey of an epoch. Read `epoch.py` first."""

from prism_core.emission.credit import ScoreRow
from prism_core.emission.crown import Standing, awaiting_rerun
from prism_core.emission.epoch import Emission, emit_epoch

__all__ = ["Emission", "ScoreRow", "Standing", "awaiting_rerun", "emit_epoch"]
