"""The causality audit: some of the model's claims, against what it says from the prefix alone.

It catches a model that peeks at later tokens and a runner that forges its numbers alike. It runs
once every claim is in, and in a fresh jail, so the model cannot know where to be honest.
"""

import bisect
import itertools
import random
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from harness.examiner.candidate import Candidate, Claimed
from harness.protocol import causality
from harness.protocol.causality import Causality


@dataclass(frozen=True)
class Position:
    prefix: Sequence[int]
    token: int
    claimed: float


def draw(claims: Sequence[Claimed], count: int, rng: random.Random) -> list[Position]:
    """Scored positions, drawn uniformly and without repeats."""
    ends = list(itertools.accumulate(len(claim.logprobs) for claim in claims))
    total = ends[-1] if ends else 0
    positions = []
    for number in rng.sample(range(total), min(count, total)):
        index = bisect.bisect_right(ends, number)
        claim, from_end = claims[index], number - ends[index]
        ids = claim.span.ids
        positions.append(Position(ids[:from_end], ids[from_end], float(claim.logprobs[from_end])))
    return positions


def audit(
    fresh_candidate: Callable[[], AbstractContextManager[Candidate]],
    *,
    losses: Sequence[Claimed],
    choices: Sequence[Claimed],
    rng: random.Random,
) -> tuple[Causality, int]:
    """The audit's record, and the token positions that it cost."""
    cost = 0

    def gaps(positions: Sequence[Position]) -> list[float | None]:
        nonlocal cost
        found: dict[int, float | None] = {}
        if positions:
            with fresh_candidate() as candidate:
                # Shortest first: a longer prefix of the same text holds the token being probed.
                for index, each in sorted(enumerate(positions), key=lambda p: len(p[1].prefix)):
                    alone = candidate.logprob_from_prefix(each.prefix, each.token)
                    found[index] = None if alone is None else each.claimed - alone
                    candidate.on_progress(len(found), len(positions))
                cost += candidate.positions
        return [found[index] for index in range(len(positions))]

    drawn = draw(losses, causality.FIRST_PROBES + causality.MORE_PROBES, rng)
    first, more = drawn[: causality.FIRST_PROBES], drawn[causality.FIRST_PROBES :]
    measured = gaps([*first, *draw(choices, causality.CHOICE_PROBES, rng)])
    loss_gaps, choice_gaps = measured[: len(first)], measured[len(first) :]
    if None not in loss_gaps and causality.gains_too_much(loss_gaps):
        loss_gaps += gaps(more)  # in yet another jail, as the last has seen some of these tokens
    return Causality(loss_gaps=loss_gaps, choice_gaps=choice_gaps), cost
