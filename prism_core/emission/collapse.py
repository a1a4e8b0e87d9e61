"""Who is paid. The gateway shares out by score, so all who go unpaid are collapsed to zero."""

from collections.abc import Iterable, Mapping

from prism_core.emission.credit import ranking
from prism_core.outcome import Outcome, Score

BPS = 10_000
"""The whole, in basis points."""
_PODIUM_BPS = (10_000, 5000, 2500)


def pay_only(credits: Mapping[str, Outcome], paid: Mapping[str, int]) -> dict[str, Outcome]:
    """Every positive credit becomes its pay, or zero. Absences stay as they are."""
    return {**credits, **{hotkey: Score(paid.get(hotkey, 0)) for hotkey in ranking(credits)}}


def winner_take_all(credits: Mapping[str, Outcome]) -> dict[str, Outcome]:
    """The best hotkey keeps its score."""
    return _pay_ranks(credits, _PODIUM_BPS[:1])


def top3(credits: Mapping[str, Outcome]) -> dict[str, Outcome]:
    """The best three keep all, half and a quarter of their scores, and never less than 1."""
    return _pay_ranks(credits, _PODIUM_BPS)


def leaf_value(outcome: Outcome | None) -> int:
    """The weight that the gateway gives an outcome."""
    return outcome.value if isinstance(outcome, Score) else 0


def _pay_ranks(credits: Mapping[str, Outcome], kept_bps: Iterable[int]) -> dict[str, Outcome]:
    paid = {
        hotkey: max(1, leaf_value(credits[hotkey]) * bps // BPS)
        for hotkey, bps in zip(ranking(credits), kept_bps, strict=False)
    }
    return pay_only(credits, paid)
