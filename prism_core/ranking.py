"""The one order in which entries are paid, listed and published.

Benchmark answers are public, so a score alone can be bought with a table of them. Loss on text that
nobody knows in advance cannot. So no entry outranks another whose loss is lower by more than the
margin, and the score decides only between models that are about equally good.
"""

import heapq
from collections.abc import Callable, Iterable
from decimal import Decimal
from statistics import fmean
from typing import NamedTuple, TypeVar

LOSS_MARGIN = 0.005
"""A fraction of the lower loss. Two training seeds of one entry differ by about this much."""
LOSS_DECIMALS = 4
"""A sealed loss has no more decimals, because a model could signal the text through finer ones."""

Entry = TypeVar("Entry")


class Rank(NamedTuple):
    """What an entry is ordered by."""

    loss: float
    """In bits a byte."""
    score: int
    hotkey: str
    submission_id: str = ""


def score_key(score: int, hotkey: str, submission_id: str = "") -> tuple[int, str, str]:
    """Sorts the highest score first. A tie goes to the smaller hotkey, then to the smaller id."""
    return -score, hotkey, submission_id


def is_within_margin(loss: float, lowest: float, margin: float) -> bool:
    """Compares in decimal, so that a loss just on the margin is inside it. 1 admits any loss."""
    return margin >= 1 or Decimal(repr(loss)) <= Decimal(repr(lowest)) * (1 + Decimal(repr(margin)))


def pay_order(
    entries: Iterable[Entry], rank_of: Callable[[Entry], Rank], margin: float
) -> list[Entry]:
    """Returns the entries, best first.

    Of those within the margin of the lowest loss, the best score is first. The same rule is then
    applied to the rest. With equal losses, or a margin of 1, this is the order of the scores.
    """
    by_loss = sorted(((rank_of(entry), entry) for entry in entries), key=lambda pair: pair[0].loss)
    ranks = [rank for rank, _ in by_loss]
    contenders: list[tuple[tuple[int, str, str], int]] = []
    placed: dict[int, Entry] = {}
    admitted = 0
    for lowest, rank in enumerate(ranks):
        while lowest not in placed:
            while admitted < len(ranks) and is_within_margin(
                ranks[admitted].loss, rank.loss, margin
            ):
                heapq.heappush(contenders, (score_key(*ranks[admitted][1:]), admitted))
                admitted += 1
            _, best = heapq.heappop(contenders)
            placed[best] = by_loss[best][1]
    return list(placed.values())


def shown_loss(losses: list[float]) -> float:
    """Returns all that may be shown of an exam's losses while its text is in use."""
    return round(fmean(losses), LOSS_DECIMALS)
