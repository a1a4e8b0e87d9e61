import math
import random

import pytest

from prism_core import audit
from prism_core.audit import HELDOUT, Marked, MarkedExam, Tally, at_least, gap_between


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


@pytest.mark.parametrize(
    ("right", "blind", "cheats"), [(260, 0.62, False), (260, 0.5, True), (3, 0.0, False)]
)
def test_the_untrained_model_is_held_to_the_blind_baseline(right, blind, cheats):
    found = audit.untrained_findings({"g2/boolq": Tally(items=400, right=right, blind=blind)})
    assert codes(found) == ({"answers_without_training"} if cheats else set())


@pytest.mark.parametrize(
    ("gap", "swapped"),
    [
        (losses(0.98, 1.0), False),
        (losses(0.95, 1.0), True),
        (flipped(300, 200), False),
        (flipped(400, 200), True),
    ],
)
def test_a_checkpoint_may_not_be_much_better_than_training_again(gap, swapped):
    assert codes(audit.retrained_findings(gap)) == (
        {"training_not_reproduced"} if swapped else set()
    )
