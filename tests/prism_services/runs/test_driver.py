"""When the driver gives up on a job, and when it lets a failed one be tried again."""

import pytest

from prism_core.errors import OperatorFault
from prism_resources.compute import PodState
from prism_resources.runs import PodContact
from prism_resources.settings import Settings
from prism_services.runs import driver
from prism_services.runs.driver import HOUR_MS, judge, may_try_again

SETTINGS = Settings(pod_silence_s=60)
NO_ROUTE = OperatorFault("no route")


def beating(heartbeat_ms):
    return PodState("running", "", heartbeat_ms=heartbeat_ms)


@pytest.mark.parametrize(
    ("polls", "reason"),
    [
        ([(0, NO_ROUTE), (60, NO_ROUTE)], None),
        ([(0, NO_ROUTE), (61, NO_ROUTE)], "silent"),
        ([(0, NO_ROUTE), (30, beating(1)), (61, NO_ROUTE)], None),
        ([(0, beating(1)), (10, beating(1)), (71, NO_ROUTE)], "silent"),
        ([(0, beating(1)), (10, beating(1)), (71, beating(1)), (72, beating(1))], "silent"),
        ([(0, beating(1)), (36 * 3600, beating(2))], None),
        ([(0, beating(1)), (36 * 3600 + 1, beating(2))], "overdue"),
        ([(0, beating(None)), (36 * 3600 + 1, beating(None))], "overdue"),
        # PRISM itself was away.
        ([(0, beating(1)), (99 * 3600, NO_ROUTE)], None),
        ([(0, NO_ROUTE), (99 * 3600, PodState("done", ""))], None),
    ],
)
def test_a_job_fails_after_its_silence_or_its_deadline(monkeypatch, polls, reason):
    contact = PodContact()
    for at_s, answer in polls:
        monkeypatch.setattr(driver, "now_ms", lambda at_s=at_s: 1 + 1000 * at_s)
        pod, contact, _ = judge(answer, contact, SETTINGS)
    assert (pod.failure and pod.failure.reason) == reason


@pytest.mark.parametrize(
    ("failures", "at_once", "pause_ms"),
    [(1, 0, 30_000), (3, 0, 120_000), (4, 3, 30_000), (500, 0, HOUR_MS)],
)
def test_the_pause_between_attempts_doubles_up_to_an_hour(monkeypatch, failures, at_once, pause_ms):
    for now, is_due in ((pause_ms - 1, False), (pause_ms, True)):
        monkeypatch.setattr(driver, "now_ms", lambda now=now: now)
        assert may_try_again([0] * failures, at_once=at_once) is is_due
