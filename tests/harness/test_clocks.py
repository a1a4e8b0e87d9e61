"""Time that a section of the exam leaves goes to those that are still to come."""

from types import SimpleNamespace

import pytest

from harness.examiner.exam import phase
from harness.protocol.exam import Choices, Generate, Loss

REQUESTS = [
    Loss(id="a", section=0, text="x"),
    Generate(id="b", section=1, prompt="x"),
    Choices(id="c", section=1, pairs=[]),
    Choices(id="d", section=2, pairs=[]),
]


@pytest.fixture
def turn(monkeypatch):
    """Takes a section's turn for so many seconds, and returns how many it was allowed."""
    now = [0.0]
    monkeypatch.setattr(phase, "time", SimpleNamespace(monotonic=lambda: now[0]))
    clocks = phase.SectionClocks([10, 20, 30, 5, 600], REQUESTS)
    candidate = SimpleNamespace(positions=0, deadline=None, out_of_time=False)

    def take(section, seconds):
        with clocks.running(section, candidate):
            allowed = candidate.deadline - now[0]
            now[0] += seconds
        return allowed

    return take


def test_spare_time_passes_on_once_a_section_has_had_its_last_turn(turn):
    assert turn(1, 2) == 20 + 5  # nothing is asked in section 3, and the last one's time stays
    assert turn(0, 1) == 10 + 5  # what section 1 has left is kept for its choices
    assert turn(1, 3) == 18 + 5 + 9
    assert turn(2, 1) == 65 - 6


def test_spare_time_is_spent_only_once_and_no_section_loses_its_own(turn):
    assert [turn(1, 24), turn(0, 50), turn(1, 0), turn(2, 0)] == [25, 11, -4, 30]
