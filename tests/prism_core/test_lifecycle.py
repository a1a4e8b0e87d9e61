import itertools

import pytest

from prism_core.lifecycle import (
    TRANSITIONS,
    IllegalTransition,
    Slot,
    SlotState,
    Status,
    check_transition,
)


def test_an_honest_run_passes_through_every_stage():
    path = [
        "queued",
        "similarity",
        "llm_review",
        "provisioning",
        "running",
        "scoring",
        "terminated",
    ]
    for current, target in itertools.pairwise(map(Status, path)):
        check_transition(current, target)


@pytest.mark.parametrize("verdict", [Status.TERMINATED, Status.REJECTED])
def test_a_verdict_is_never_reopened(verdict):
    for target in Status:
        with pytest.raises(IllegalTransition, match=f"{verdict} cannot become {target}"):
            check_transition(verdict, target)


def test_only_scoring_leads_to_terminated():
    assert {each for each in Status if Status.TERMINATED in TRANSITIONS[each]} == {Status.SCORING}


def test_every_unfinished_state_can_fail_and_a_failure_can_only_be_queued():
    for status in Status:
        assert (Status.FAILED in TRANSITIONS[status]) != status.is_final
    assert TRANSITIONS[Status.FAILED] == {Status.QUEUED}


@pytest.mark.parametrize(
    ("state", "elapsed_ms", "admits"),
    [
        (SlotState.OPEN, 10**12, True),
        (SlotState.REGISTERED, 0, False),
        (SlotState.REJECTED, 0, False),
        (SlotState.BLOCKED, 1_800_000, True),
        (SlotState.BLOCKED, 1_800_001, False),
    ],
)
def test_which_slots_admit_a_patch(state, elapsed_ms, admits):
    assert Slot(state, since_ms=5).admits(5 + elapsed_ms) is admits
