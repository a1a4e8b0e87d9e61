import itertools
import math
import random

import numpy as np
import pytest

from prism_core import audit
from prism_core.audit import HELDOUT, Marked, MarkedExam, at_least, gap_between
from prism_core.scoring.ceiling import TaskResult


def flipped(gained, lost, *, far=0, items=2500):
    """Two sittings that differ on near-ties, and on `far` answers that were none."""
    right, wrong, certain = (
        Marked(True, (-5.0, -5.1)),
        Marked(False, (-5.1, -5.0)),
        Marked(True, (0, -9)),
    )
    pairs = [(right, wrong)] * gained + [(wrong, right)] * lost + [(certain, wrong)] * far
    pairs += [(right, right)] * (items - len(pairs))
    claimed, checked = (MarkedExam(dict(enumerate(side)), {}) for side in zip(*pairs, strict=True))
    return gap_between(claimed, checked)


def losses(claimed, checked):
    return gap_between(*(MarkedExam({}, {HELDOUT: {"a": each}}) for each in (claimed, checked)))


def codes(findings):
    return {finding.code for finding in findings}


def test_the_tail_is_the_binomial_one():
    exact = sum(math.comb(30, n) * 0.3**n * 0.7 ** (30 - n) for n in range(17, 31))
    assert at_least(17, 30, 0.3) == pytest.approx(exact)
    assert at_least(0, 0, 0.5) == at_least(5, 5, 1.0) == 1


def test_near_ties_that_flip_either_way_convict_nobody():
    rng = random.Random(0)
    for flips in range(0, 200, 4):
        gained = sum(rng.random() < 0.5 for _ in range(flips))
        assert not codes(audit.pod_findings(flipped(gained, flips - gained, items=200)))


@pytest.mark.parametrize(
    ("gap", "cheats"),
    [
        (flipped(13, 0), False),
        (flipped(14, 0), True),
        (flipped(20, 2), True),
        (flipped(0, 200), False),
        (flipped(40, 40, far=20), True),
        (losses(0.995, 1.0), False),
        (losses(0.98, 1.0), True),
        (losses(1.5, 1.0), False),
    ],
)
def test_only_a_steady_gain_for_the_pod_is_cheating(gap, cheats):
    assert codes(audit.pod_findings(gap)) == ({"results_not_reproduced"} if cheats else set())


def test_what_the_audit_left_unanswered_is_no_sign_of_cheating():
    claimed = MarkedExam({n: Marked(True) for n in range(100)}, {HELDOUT: {"a": 1.0}})
    assert not codes(audit.pod_findings(gap_between(claimed, MarkedExam({}, {}))))


def exam(*accuracies):
    """The live exam's sizes: four tasks of 400 rows, and four of 200."""
    return [TaskResult(each, 200 if at >= 4 else 400) for at, each in enumerate(accuracies)]


@pytest.mark.parametrize(
    ("loss", "claimed", "is_false"),
    [
        (0.98, exam(*[0.44] * 8), False),
        (0.95, exam(*[0.4] * 8), True),
        (1.0, exam(*[0.4] * 4, *[0.54] * 4), True),  # under 5% of all items, yet 7 points
        (1.2, exam(*[0.1] * 8), False),
    ],
)
def test_a_claim_may_not_be_far_better_than_training_again(loss, claimed, is_false):
    lead = audit.lead_between(claimed, exam(*[0.4] * 8))
    found = audit.retrained_findings(audit.loss_gap(loss, 1.0), lead)
    assert codes(found) == ({"training_not_reproduced"} if is_false else set())


def test_the_luck_of_two_draws_convicts_nobody():
    rng = np.random.default_rng(16)
    sizes = np.array([task.items for task in exam(*[0] * 8)])
    draws = (exam(*rng.binomial(sizes, 0.4) / sizes) for _ in itertools.count())
    leads = [audit.lead_between(next(draws), next(draws)) for _ in range(2000)]
    assert all(lead.accuracy < lead.limit < 0.06 for lead in leads)
