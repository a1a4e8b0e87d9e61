"""The record of the causality check, and the rule that examiner and master both apply to it.

A gap is a claimed log-probability less the one that the same model gives from the prefix alone, in
nats. Single gaps prove nothing: honest bf16 models show 0.4, and a cheat needs only 0.05. The
limits below are for 16-bit arithmetic, and `precision.py` narrows them for float32.
"""

import math
from collections.abc import Sequence

from pydantic import Field

from harness.protocol.message import Message, Rows, optional
from harness.protocol.precision import TOLERANCES, Precision

FIRST_PROBES, MORE_PROBES, CHOICE_PROBES = 128, 384, 32
MAX_MEAN_GAIN = 0.02
MAX_MEAN_CHOICE_GAP = 0.25
MAX_SEALED_GAIN, SEALED_NOISE, MAX_SEALED_SPREAD = 0.003, 0.3, 0.15
"""The sealed text decides pay, so a gain of 0.008 nats a token must not pass there."""

Gaps = Sequence[float | None]


def gains_too_much(gaps: Gaps, precision: Precision = "bf16") -> bool:
    """Whether the signed mean gap is too high. Rounding noise cancels, and a steady gain stays."""
    return _mean(gaps) > MAX_MEAN_GAIN * TOLERANCES[precision].causality_share


def sealed_gaps_fail(gaps: Gaps, precision: Precision = "bf16") -> bool:
    """Whether the gaps on the sealed text are too high on average, or too large to be rounding.

    The mean shows a steady gain. Its limit is wider for a few thousand probes or less, where
    rounding has not yet cancelled. The root mean square shows a gain that comes from a few tokens,
    and noise that is added to hide a gain.
    """
    limit = max(MAX_SEALED_GAIN, SEALED_NOISE / math.sqrt(max(1, len(gaps))))
    spread = math.sqrt(_mean([gap if gap is None else gap * gap for gap in gaps]))
    share = TOLERANCES[precision].causality_share
    return _mean(gaps) > limit * share or spread > MAX_SEALED_SPREAD * share


def choices_disagree(gaps: Gaps, precision: Precision = "bf16") -> bool:
    """Whether the mean absolute gap is too high. Lowering a rival choice pays as a gain does."""
    limit = MAX_MEAN_CHOICE_GAP * TOLERANCES[precision].causality_share
    return _mean([gap if gap is None else abs(gap) for gap in gaps]) > limit


class Causality(Message):
    """The gaps that were found. None is a probe with no finite answer, which fails the check."""

    loss_gaps: Rows[float | None]
    """FIRST_PROBES gaps in scored texts, and MORE_PROBES more if those gained too much."""
    choice_gaps: Rows[float | None]
    key_gaps: Rows[float | None] = Field(default_factory=list)
    """As for `loss_gaps`, but at key tokens alone."""
    snapshot_gaps: Rows[float | None] = Field(default_factory=list)
    sealed_gaps: Rows[float | None] = Field(default_factory=list, exclude_if=lambda gaps: not gaps)
    precision: Precision | None = optional()
    """What the model computed in. A record without it has the limits of `bf16`."""

    @property
    def gaps(self) -> list[float | None]:
        return [gap for name, gaps in self if name.endswith("_gaps") for gap in gaps]

    @property
    def probes(self) -> int:
        return len(self.gaps)

    def finding(self) -> str | None:
        """Return why the check fails, or None if it passes."""
        precision = self.precision or "bf16"
        if None in self.gaps:
            return "asked about a prefix alone, the model raised or gave no finite answer"
        for what, gaps in (
            ("positions", self.loss_gaps),
            ("key tokens", self.key_gaps),
            ("positions of snapshots", self.snapshot_gaps),
        ):
            if gains_too_much(gaps, precision):
                allowed = MAX_MEAN_GAIN * TOLERANCES[precision].causality_share
                return (
                    f"over {len(gaps)} {what} its claims beat what it gives from the prefix alone "
                    f"by {_mean(gaps):.3g} nats a token, and {allowed} is allowed"
                )
        if sealed_gaps_fail(self.sealed_gaps, precision):  # a figure could carry a model's signal
            return "its claims on the sealed text are not what it gives from the prefix alone"
        if choices_disagree(self.choice_gaps, precision):
            return "its scores for choices are not those that it gives from the prefix alone"
        return None


def _mean(gaps: Gaps) -> float:
    return sum(math.inf if gap is None else gap for gap in gaps) / max(1, len(gaps))
