"""The causality check, which catches a model that peeks at later tokens or forges its numbers.

To score a text, the jail is shown all of it. So once every claim is in, the check draws some scored
positions at random and shows a fresh jail only the tokens before each. An honest model gives the
same log-probability both times. A cheat cannot, and could not know where to be honest.
`harness.protocol.causality` decides how large a gap fails.
"""

import bisect
import itertools
import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from harness.examiner.exam.candidate import Candidate, Claimed
from harness.protocol.causality import (
    CHOICE_PROBES,
    FIRST_PROBES,
    MORE_PROBES,
    Causality,
    gains_too_much,
)
from harness.protocol.precision import Precision

BRIEF_PROBES = 4


@dataclass(frozen=True)
class Position:
    claim: Claimed
    index: int
    """The position's index among the claim's scored tokens."""

    @property
    def at(self) -> int:
        return self.claim.span.start + self.index


def draw(claims: Sequence[Claimed], count: int, rng: random.Random) -> list[Position]:
    """Draw checkable positions from the claims, uniformly and without repeats."""
    ends = list(itertools.accumulate(len(claim.checkable) for claim in claims))
    total = ends[-1] if ends else 0
    positions = []
    for number in rng.sample(range(total), min(count, total)):
        which = bisect.bisect_right(ends, number)
        positions.append(Position(claims[which], claims[which].checkable[number - ends[which]]))
    return positions


def check_causality(
    fresh_candidate: Callable[[], AbstractContextManager[Candidate]],
    *,
    losses: Sequence[Claimed],
    choices: Sequence[Claimed],
    keys: Sequence[Claimed] = (),
    snapshots: Sequence[Claimed] = (),
    rng: random.Random,
    precision: Precision = "bf16",
    is_brief: bool = False,
    sealed_probes: int | None = None,
) -> tuple[Causality, int]:
    """Run the causality check, and return its record and the token positions that it cost.

    Key tokens and snapshots have metrics of their own, so they are probed apart: a gain there must
    not drown in the mean of the rest. No text of `snapshots` may be claimed twice, or be among the
    other claims. A brief check shows only that probing works, and how long it takes.
    """
    if sealed_probes is not None:
        gaps, cost = _probe(fresh_candidate, {"sealed": draw(losses, sealed_probes, rng)})
        sealed = gaps["sealed"]
        return Causality(
            loss_gaps=[], choice_gaps=[], sealed_gaps=sealed, precision=precision
        ), cost
    if is_brief:
        some = {"loss": draw(losses, BRIEF_PROBES, rng), "choice": draw(choices, BRIEF_PROBES, rng)}
        gaps, cost = _probe(fresh_candidate, some)
        return Causality(loss_gaps=gaps["loss"], choice_gaps=gaps["choice"]), cost
    drawn = {
        name: draw(claims, FIRST_PROBES + MORE_PROBES, rng)
        for name, claims in (("loss", losses), ("key", keys), ("snapshot", snapshots))
    }
    for name in ("key", "snapshot"):  # in a handful of positions, rounding would look like a gain
        drawn[name] = drawn[name] if len(drawn[name]) >= FIRST_PROBES else []
    first = {name: positions[:FIRST_PROBES] for name, positions in drawn.items()}
    gaps, cost = _probe(fresh_candidate, {**first, "choice": draw(choices, CHOICE_PROBES, rng)})

    doubtful = [
        name for name in drawn if None not in gaps[name] and gains_too_much(gaps[name], precision)
    ]
    # In yet another jail, as the last has seen some of these tokens.
    more, extra = _probe(fresh_candidate, {name: drawn[name][FIRST_PROBES:] for name in doubtful})
    record = {f"{name}_gaps": found + more.get(name, []) for name, found in gaps.items()}
    return Causality(**record, precision=precision), cost + extra


def _probe(
    fresh_candidate: Callable[[], AbstractContextManager[Candidate]],
    positions: Mapping[str, Sequence[Position]],
) -> tuple[dict[str, list[float | None]], int]:
    gaps: dict[str, list[float | None]] = {name: [] for name in positions}
    # Shortest first: a longer prefix of the same text holds the token being probed.
    queue = sorted(
        ((name, position) for name, some in positions.items() for position in some),
        key=lambda named: (named[1].claim.weights, named[1].at),
    )
    if not queue:
        return gaps, 0
    with fresh_candidate() as candidate:
        for done, (name, position) in enumerate(queue, 1):
            claim, at = position.claim, position.at
            alone = None
            if candidate.use_weights(claim.weights):
                alone = candidate.logprob_from_prefix(claim.span.ids[:at], claim.span.ids[at])
            claimed = float(claim.logprobs[position.index])
            gaps[name].append(None if alone is None else claimed - alone)
            candidate.on_progress(done, len(queue))
        return gaps, candidate.positions
