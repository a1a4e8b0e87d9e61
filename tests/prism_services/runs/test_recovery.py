"""What the master does when a provider or a pod misbehaves."""

import threading

import pytest

from harness.protocol.report import LogTail
from prism_core.errors import OperatorFault
from prism_core.lifecycle import SlotState, Status
from prism_resources.clock import now_ms
from prism_resources.compute import NoCapacity, PodState, RentRefused
from prism_services.runs import driver, schedule
from prism_services.runs import pods as pods_module
from prism_services.runs.reconcile import reconcile
from prism_services.runs.schedule import poll_pods
from tests.support.pipeline import events, latest_run, row, slot, submit, tend_pods, tick
from tests.support.pods import PAYER, RENTING, Pods
from tests.support.toys import toy

pytestmark = pytest.mark.slow
HOUR_MS = 3_600_000


@pytest.fixture
def platform(make_platform):
    return make_platform(**RENTING)


@pytest.fixture
def pods(platform):
    return Pods().serve(platform)


@pytest.fixture
def entry(platform, pods):
    return submit(platform, toy(), payer=PAYER)


@pytest.fixture
def later(monkeypatch):
    def move(ms):
        for module in (driver, pods_module, schedule):
            monkeypatch.setattr(module, "now_ms", lambda: now_ms() + ms)

    return move


def ticks(platform, count=3):
    for _ in range(count):
        with platform.store.write() as tx:
            for run in tx.runs.unreleased():
                tx.runs.update(run.id, not_before_ms=0)
        tick(platform)


def cancel(platform, entry):
    with platform.store.write() as tx:
        tx.submissions.update(entry, cancel_asked_at_ms=now_ms())
    ticks(platform)


def lines(platform, entry):
    with platform.store.read() as tx:
        return [each.line for each in tx.logs.since(entry, 0)]


@pytest.mark.parametrize(("step_ms", "is_polled"), [(0, False), (-2 * HOUR_MS, True)])
def test_a_clock_stepped_back_leaves_no_pod_unwatched(make_platform, later, step_ms, is_polled):
    platform = make_platform(**RENTING | {"pod_poll_s": 600})
    pods, entry = Pods().serve(platform), submit(platform, toy(), payer=PAYER)
    ticks(platform)
    assert row(platform, entry).waiting_for == "Step 3."
    pods.state = PodState("running", "step 4")
    later(step_ms)
    poll_pods(platform, platform.compute)
    assert (row(platform, entry).waiting_for == "Step 4.") is is_polled


@pytest.mark.parametrize("rate_limited", [False, True])
def test_no_capacity_spends_no_retry_and_no_second_screening(platform, pods, entry, rate_limited):
    pods.faults["rent"] = NoCapacity("sold out", rate_limited=rate_limited)
    ticks(platform, 6)
    waiting = row(platform, entry)
    assert (waiting.status, waiting.waiting_for) == (Status.QUEUED, "Sold out.")
    assert events(platform, entry)[-1].detail["rate_limited"] is rate_limited

    pods.faults.clear()
    tick(platform)
    assert pods.live == set(), "it asked again before the provider said to"
    ticks(platform)
    assert (row(platform, entry).status, row(platform, entry).retry_count) == (Status.RUNNING, 0)
    assert [event.stage for event in events(platform, entry)].count("llm_review") == 1
    assert latest_run(platform, entry).id == 1


def test_a_refused_key_fails_once_and_is_kept_for_a_retry(platform, pods, entry):
    pods.faults["rent"] = RentRefused("the balance is too low")
    ticks(platform)
    failed = row(platform, entry)
    assert (failed.status, failed.error_detail) == (Status.FAILED, "the balance is too low")
    assert slot(platform, entry).state is SlotState.OPEN
    reconcile(platform, platform.compute, platform.audit_compute)
    assert platform.vault.get(entry) == PAYER


def test_a_key_is_renewed_in_the_queue_and_by_each_heartbeat(platform, entry, monkeypatch):
    renewed = []
    monkeypatch.setattr(platform.vault, "renew", renewed.append)
    reconcile(platform, platform.compute, platform.audit_compute)
    assert renewed == [entry]
    ticks(platform, 3)
    assert renewed == [entry] * 3


def test_with_no_key_the_operator_pays_only_if_allowed(make_platform, platform, entry, tmp_path):
    platform.vault.delete(entry)
    ticks(platform)
    assert "no provider key" in row(platform, entry).error_detail

    (tmp_path / "key").write_text("the-operator-key\n")
    generous = make_platform(
        **RENTING, allow_operator_lium=True, lium_api_key_file=tmp_path / "key"
    )
    Pods().serve(generous)
    other = submit(generous, toy("# another"))
    ticks(generous)
    assert latest_run(generous, other).payer == "operator"


def test_a_slow_boot_shows_its_reason_and_a_failed_one_is_replaced(platform, pods, entry):
    pods.machine = PodState("running", "PENDING")
    ticks(platform)
    assert row(platform, entry).waiting_for == "PENDING."
    first = latest_run(platform, entry).pod_id
    pods.machine = PodState.lost("CREATION_FAILED")
    ticks(platform, 1)
    pods.machine = PodState("done", "ready")
    ticks(platform)
    assert (row(platform, entry).status, row(platform, entry).retry_count) == (Status.RUNNING, 1)
    assert first not in pods.live and len(pods.live) == 1


def test_a_pod_that_dies_while_it_is_given_its_files_is_replaced(platform, pods, entry):
    pods.faults["provide"] = OperatorFault("the link dropped")
    with pytest.raises(OperatorFault):
        ticks(platform)
    pods.machine = PodState.lost("it died")
    ticks(platform, 1)
    assert (row(platform, entry).retry_count, pods.live) == (1, set())


def test_a_long_run_is_judged_by_its_heartbeat(platform, pods, entry, later, tmp_path):
    for hour in range(12):
        later(hour * HOUR_MS)
        pods.state = PodState("running", f"step {hour}", heartbeat_ms=hour)
        ticks(platform, 1)
    assert (row(platform, entry).status, row(platform, entry).retry_count) == (Status.RUNNING, 0)

    pods.files = tmp_path / "pod"
    (pods.files / "results").mkdir(parents=True)
    (pods.files / "results" / "train.log").write_text("its last words")
    ticks(platform, 1)
    assert row(platform, entry).status is Status.RUNNING
    later(13 * HOUR_MS)
    tend_pods(platform)
    assert row(platform, entry).retry_count == 1
    assert "heartbeat has stopped" in events(platform, entry)[-1].detail["error"]
    assert pods.live == set()
    [kept] = platform.home.root.glob("evidence/*/*/train.log")
    assert kept.read_text() == "its last words"


def test_a_pod_that_does_not_answer_is_unknown_and_not_dead(platform, pods, entry, later):
    ticks(platform)
    later(24 * HOUR_MS)  # the master was away
    pods.faults["poll"] = OperatorFault("no route")
    ticks(platform)
    assert row(platform, entry).waiting_for == "The pod is not answering: no route."
    pods.faults.clear()
    ticks(platform)
    assert latest_run(platform, entry).silent_since_ms is None
    assert list(pods.rents.values()) == [1]


def test_each_line_of_a_pod_is_logged_once(platform, pods, entry):
    for total, tail in ((2, "ab"), (2, "ab"), (3, "bc"), (9, "xy")):
        pods.state = PodState("running", "step 3", log=LogTail(total=total, lines=list(tail)))
        ticks(platform, 2)
    assert lines(platform, entry) == ["a", "b", "heartbeat| step 3", "c", "x", "y"]


def test_no_second_pod_is_rented_until_the_first_is_confirmed_gone(platform, pods, entry):
    ticks(platform)
    pods.state, pods.faults["release"] = PodState.lost("it died"), OperatorFault("a 502")
    ticks(platform, 4)
    assert len(pods.rents) == 1 and "a 502" in row(platform, entry).waiting_for
    pods.state, pods.faults = PodState("running", "step 1"), {}
    ticks(platform)
    assert len(pods.rents) == 2 and len(pods.live) == 1
    with platform.store.read() as tx:
        first = tx.runs.get(1)
    assert first.is_confirmed_gone and first.cost_usd == pytest.approx(11, abs=0.1)


def test_a_revoked_key_leaves_the_pod_to_its_time_limit_and_says_so(platform, pods, entry, later):
    ticks(platform)
    pods.faults["release"] = OperatorFault("a 401")
    cancel(platform, entry)
    later(platform.recipe.pod_lifetime_hours_cap * HOUR_MS + 1)
    ticks(platform)
    run = latest_run(platform, entry)
    assert run.released_at_ms and not run.is_confirmed_gone and run.cost_usd is None


@pytest.mark.parametrize("state", ["unscreened", "sold out", "booting", "training", "examining"])
def test_a_cancel_ends_the_pod_and_leaves_the_slot_open_before_the_exam(
    platform, pods, entry, state
):
    if state == "sold out":
        pods.faults["rent"] = NoCapacity("sold out")
    if state == "booting":
        pods.machine = PodState("running", "PENDING")
    ticks(platform, 0 if state == "unscreened" else 3)
    if state == "examining":
        with platform.store.write() as tx:
            tx.runs.update(1, state="examining", round=1)
    cancel(platform, entry)
    assert (row(platform, entry).status, pods.live) == (Status.FAILED, set())
    assert events(platform, entry)[-1].detail["class"] == "cancelled"
    expected = SlotState.BLOCKED if state == "examining" else SlotState.OPEN
    assert slot(platform, entry).state is expected


def test_a_pod_that_hangs_delays_no_other(platform, pods, entry, monkeypatch):
    others = [submit(platform, toy(f"# {number}"), payer=PAYER) for number in range(3)]
    ticks(platform)
    assert len(pods.live) == 4
    stuck, freed = latest_run(platform, entry).pod_id, threading.Event()
    pods.meet = lambda method, pod_id: pod_id == stuck and freed.wait()
    pods.state = PodState("done", "")
    monkeypatch.setattr(schedule, "WATCH_WAIT_S", 0.05)
    try:
        while len(due := poll_pods(platform, platform.compute)) < 3:
            pass
        assert {each.submission.id for each in due} == set(others)
    finally:
        freed.set()
    while len(poll_pods(platform, platform.compute)) < 4:
        pass


def test_the_reconciler_deletes_our_strays_and_nobody_elses_pod(platform, pods, entry):
    ticks(platform)
    ours = set(pods.live)
    pods.live |= {f"prism-{entry[:12]}-99", "prism-0123456789ab-1"}
    (platform.home.root / "pods" / "prism-left-behind").mkdir(parents=True)
    reconcile(platform, platform.compute, platform.audit_compute)
    assert pods.live == {*ours, "prism-0123456789ab-1"}
    assert platform.compute.own.pods() == []


def test_a_release_that_breaks_unexpectedly_is_awaited_and_not_quoted(platform, pods, entry):
    ticks(platform)
    pods.state, pods.faults["release"] = PodState.lost("it died"), ValueError("a secret")
    ticks(platform)
    assert row(platform, entry).waiting_for.endswith("to be confirmed: ValueError.")


def test_a_job_that_has_ended_but_has_no_result_yet_fails_its_step(platform, pods, entry):
    ticks(platform)
    pods.glance = lambda pod_id, phase: PodState("done", "")
    with pytest.raises(OperatorFault, match="no result yet"):
        ticks(platform)
    assert row(platform, entry).status is Status.RUNNING
