"""From the scores of all submissions to one outcome for each hotkey of an epoch."""

from prism_core.emission.credit import ScoreRow
from prism_core.emission.crown import Standing, awaiting_rerun
from prism_core.emission.epoch import Emission, emit_epoch

__all__ = ["Emission", "ScoreRow", "Standing", "awaiting_rerun", "emit_epoch"]
