"""The sensors and their jobs, on a real store and with pods that train nothing."""

import time
from types import SimpleNamespace

import dagster as dg
import pytest

from prism_assets import attempts
from prism_assets.definitions import defs
from prism_assets.defs import pods as pod_defs
from prism_assets.defs.epochs import epochs
from prism_assets.defs.exports import lake
from prism_assets.defs.foundations import rounds
from prism_assets.defs.pods import intake, running_pods
from prism_assets.defs.results import new_scores
from prism_assets.resources import resources_of
from prism_assets.runtime.instance import QUIET, Instance
from prism_core.errors import OperatorFault
from prism_core.lifecycle import MAX_AUTO_RETRIES, SlotState, Status
from prism_core.outcome import NoScore, Reason, Score
from prism_resources.compute import Compute, PodState
from prism_services.emission.leaves import compose_leaves, due_epoch
from prism_services.foundations.packs import build_and_adopt, current_pack
from prism_services.foundations.rounds import observe_chain
from prism_services.intake.slots import cancel
from tests.support.pipeline import latest_run, row, slot, submit
from tests.support.rows import ALICE, add_scored
from tests.support.toys import toy

pytestmark = pytest.mark.slow

RunStatus = dg.DagsterRunStatus


class IdlePods(Compute):
    name = "local"

    def __init__(self):
        self.held = set()
        self.state = PodState("running", "step 3", None)
        self.fault = None

    def rent(self, pod_id):
        pass

    def boot(self, pod_id):
        return PodState("done", "ready")

    def rental(self, pod_id):
        return None

    def provide(self, pod_id, inputs):
        self.held.add(pod_id)

    def start(self, pod_id, phase):
        if self.fault:
            raise OperatorFault(self.fault)

    def poll(self, pod_id, phase):
        return self.state

    def release(self, pod_id):
        self.held.discard(pod_id)

    def pods(self):
        return sorted(self.held)


class Daemon:
    """Ticks a sensor and launches its requests when told to. A run key fires only once."""

    def __init__(self, platform, instance):
        self.platform, self.instance = platform, instance
        self.fired, self.cursors = set(), {}

    def preview(self, sensor):
        with dg.build_sensor_context(
            cursor=self.cursors.get(sensor.name),
            instance_ref=self.instance.get_ref(),
            definitions=defs,
            resources=resources_of(self.platform),
        ) as context:
            tick = sensor.evaluate_tick(context)
        for added in tick.dynamic_partitions_requests:
            self.instance.add_dynamic_partitions(added.partitions_def_name, added.partition_keys)
        if tick.cursor:
            self.cursors[sensor.name] = tick.cursor
        return [request for request in tick.run_requests if request.run_key not in self.fired]

    def tick(self, sensor):
        """Runs the jobs that rent, release, cancel and give up at once, and returns the others."""
        requests, at_once = self.preview(sensor), {job.name for job in pod_defs.UPKEEP_JOBS}
        for request in requests:
            assert request.job_name not in at_once or self.run(request).success
        return [request for request in requests if request.job_name not in at_once]

    def due(self, sensor):
        return [(request.job_name, request.partition_key) for request in self.tick(sensor)]

    def run(self, request):
        self.fired.add(request.run_key)
        return defs.resolve_job_def(request.job_name).execute_in_process(
            run_config={**request.run_config, **QUIET},
            instance=self.instance,
            partition_key=request.partition_key,
            tags=request.tags,
            resources=resources_of(self.platform),
            raise_on_error=False,
        )

    def run_next(self, sensor):
        [request] = self.tick(sensor)
        return self.run(request)

    def record(self, request, status):
        """Leave a run of this request in the given state, without running it."""
        self.fired.add(request.run_key)
        job = defs.resolve_job_def(request.job_name)
        return self.instance.create_run_for_job(job, status=status, tags=request.tags)


@pytest.fixture
def pods(platform):
    platform.compute.own = IdlePods()
    return platform.compute.own


@pytest.fixture
def daemon(platform, pods):
    with Instance(platform) as scheduler:
        home = str(scheduler.home)
    with dg.DagsterInstance.from_config(home) as instance:
        yield Daemon(platform, instance)


@pytest.fixture
def skip_backoff(monkeypatch):
    def skip():
        later = SimpleNamespace(time=lambda: time.time() + attempts.LONGEST_BACKOFF_S)
        monkeypatch.setattr(attempts, "time", later)

    return skip


def materialised(result):
    assert result.success
    return {event.asset_key.to_user_string() for event in result.get_asset_materialization_events()}


def test_each_phase_of_a_submission_gets_its_job(platform, daemon, pods):
    assert daemon.due(intake) == []
    submission_id = submit(platform, toy())
    assert daemon.due(intake) == [("start_submission", submission_id)]
    assert materialised(daemon.run_next(intake)) == {"submission", "screening", "pod_run"}
    assert daemon.due(intake) == daemon.due(running_pods) == []
    assert row(platform, submission_id).waiting_for == "Step 3."

    pods.state = PodState("done", "", None)
    assert daemon.due(running_pods) == [("stage_exam", submission_id)]
    with platform.store.write() as tx:
        tx.runs.update(tx.runs.latest(submission_id).id, state="examining")
    assert daemon.due(running_pods) == [("finish_submission", submission_id)]


def test_each_epoch_is_emitted_once(platform, daemon):
    for number in ("0", "1"):
        assert daemon.due(epochs) == [("emit_epoch", number)]
        result = daemon.run_next(epochs)
        assert materialised(result) == {"metagraph", "epoch_leaves", "leaf_delivery"}
        assert [check.passed for check in result.get_asset_check_evaluations()] == [True]
        assert daemon.due(epochs) == []
        platform.chain.advance()


def test_an_epoch_that_was_overtaken_gets_no_leaves_and_its_job_succeeds(platform, daemon):
    observe_chain(platform, platform.chain)
    [overtaken] = daemon.tick(epochs)
    platform.chain.advance()
    daemon.run_next(epochs)
    assert materialised(daemon.run(overtaken)) == {"metagraph"}


def test_each_round_is_opened_once(platform, daemon):
    assert daemon.due(rounds) == [
        ("open_round", None),
        ("build_pack", "public_dev"),
        ("show_anchors", "v3"),
    ]
    assert all(daemon.run(request).success for request in daemon.tick(rounds))
    assert daemon.due(rounds) == []
    for _ in range(platform.settings.round_epochs):
        platform.chain.advance()
    observe_chain(platform, platform.chain)
    assert daemon.due(rounds) == [("open_round", None)]


def test_the_lake_is_published_when_the_store_changes(platform, daemon):
    assert daemon.run_next(lake).success
    assert daemon.due(lake) == []
    submission_id = submit(platform, toy())
    assert daemon.run_next(lake).success
    assert platform.lake.query("select id from submissions").to_pylist() == [{"id": submission_id}]


@pytest.mark.parametrize("sensor", [intake, epochs, rounds, lake], ids=lambda each: each.name)
def test_a_failed_run_is_launched_again_under_a_new_key(
    platform, daemon, sensor, monkeypatch, skip_backoff
):
    monkeypatch.setattr(attempts, "FIRST_BACKOFF_S", attempts.LONGEST_BACKOFF_S)
    submit(platform, toy())
    first = daemon.tick(sensor)
    runs = [daemon.record(request, RunStatus.STARTED) for request in first]
    assert runs
    assert daemon.tick(sensor) == []
    for run in runs:
        daemon.instance.report_run_failed(run)
    assert daemon.tick(sensor) == []

    skip_backoff()
    assert daemon.due(sensor) == [(request.job_name, request.partition_key) for request in first]


def test_the_emitter_pauses_a_minute_at_most_however_often_it_failed(daemon, monkeypatch):
    monkeypatch.setattr(attempts, "time", SimpleNamespace(time=lambda: time.time() + 61))
    for _ in range(7):
        [request] = daemon.tick(epochs)
        daemon.instance.report_run_failed(daemon.record(request, RunStatus.STARTED))


def test_a_step_that_keeps_failing_ends_the_submission_with_its_slot_open(
    platform, daemon, pods, skip_backoff
):
    skip_backoff()
    pods.fault = "the machine is unplugged"
    submission_id = submit(platform, toy())
    for _ in range(1 + MAX_AUTO_RETRIES):
        daemon.tick(running_pods)
        assert not daemon.run_next(intake).success
        assert pods.fault in row(platform, submission_id).waiting_for
        assert len(pods.held) == 1

    daemon.tick(running_pods)
    assert daemon.due(intake) == []
    ended = row(platform, submission_id)
    assert (ended.status, ended.outcome) == (Status.FAILED, NoScore(Reason.CHALLENGE_INTERNAL))
    assert pods.fault in ended.error_detail
    assert slot(platform, submission_id).state is SlotState.OPEN
    assert pods.held == set()


def test_entries_wait_out_a_damaged_pack_one_try_at_a_time(
    make_platform, daemon, pods, skip_backoff
):
    skip_backoff()
    daemon.platform = platform = make_platform(max_pods=2)
    platform.compute.own = pods
    pack = current_pack(platform)
    (pack.path / "manifest.json").write_text("{")
    ids = [submit(platform, toy(f"SEED = {seed}")) for seed in range(2)]
    for _ in range(1 + MAX_AUTO_RETRIES):
        assert [daemon.run(request).success for request in daemon.tick(intake)] == [False] * 2
    age_s = platform.duties.age_s("queue")

    for id in ids:
        [request] = daemon.tick(intake)
        assert request.partition_key == id and not daemon.run(request).success
        assert "a fault on the operator's side" in row(platform, id).waiting_for
    assert platform.duties.age_s("queue") > age_s

    build_and_adopt(platform, "public_dev")
    for id in ids:
        assert daemon.run_next(intake).success
        assert (row(platform, id).status, row(platform, id).retry_count) == (Status.RUNNING, 0)


def test_a_submission_with_no_free_pod_shows_why_and_starts_when_one_is(platform, daemon):
    first = submit(platform, toy())
    daemon.run_next(intake)
    second = submit(platform, toy("# another"))
    assert materialised(daemon.run_next(intake)) == {"submission", "screening"}
    assert daemon.due(intake) == []
    waiting = row(platform, second)
    assert waiting.status is Status.QUEUED
    assert waiting.waiting_for == "Waiting for a free pod: the limit of 1 at a time is reached."
    assert waiting.waiting_since_ms

    with platform.store.write() as tx:
        tx.runs.update(tx.runs.latest(first).id, state="harvested")
        tx.submissions.move(first, Status.SCORING)
    daemon.tick(running_pods)
    assert "pod_run" in materialised(daemon.run_next(intake))
    assert row(platform, second).status is Status.RUNNING


def test_a_patch_rejected_at_screening_gets_no_pod_and_its_job_succeeds(platform, daemon, pods):
    platform.settings = platform.settings.model_copy(update={"source_screens": True})
    submission_id = submit(platform, toy("print('METRICS_JSON={}')"))
    assert materialised(daemon.run_next(intake)) == {"submission", "screening"}
    rejected = row(platform, submission_id)
    assert (rejected.status, rejected.outcome) == (Status.REJECTED, Score(0))
    assert latest_run(platform, submission_id) is None
    assert pods.held == set()
    assert daemon.due(intake) == daemon.due(running_pods) == []

    regraded = dg.materialize(
        defs.assets,
        selection="run_metrics",
        partition_key=submission_id,
        instance=daemon.instance,
        resources=resources_of(platform),
    )
    assert materialised(regraded) == set()


@pytest.mark.parametrize("status", [RunStatus.NOT_STARTED, RunStatus.STARTED])
def test_a_run_left_by_a_killed_scheduler_is_ended_at_the_next_start(platform, daemon, status):
    submission_id = submit(platform, toy())
    [request] = daemon.tick(intake)
    orphan = daemon.record(request, status)
    assert daemon.due(intake) == []
    with Instance(platform):
        assert daemon.instance.get_run_by_id(orphan.run_id).status is RunStatus.CANCELED
        assert daemon.due(intake) == [("start_submission", submission_id)]


def test_a_flood_is_queued_in_dagster_a_few_at_a_time_and_oldest_first(
    platform, daemon, monkeypatch
):
    monkeypatch.setattr(pod_defs, "MAX_UNDER_WAY", 2)
    ids = [submit(platform, toy(f"# {number}")) for number in range(3)]
    requests = daemon.tick(intake)
    assert [request.partition_key for request in requests] == ids[:2]
    daemon.record(requests[0], RunStatus.STARTED)
    daemon.record(requests[1], RunStatus.STARTED)
    assert daemon.due(intake) == []


def test_a_sensor_rents_releases_and_fails_nothing_itself(platform, daemon, pods):
    entry = submit(platform, toy())
    daemon.run_next(intake)
    cancel(platform, entry, by="admin")
    pods.held.add("prism-stray")
    held, epoch = set(pods.held), platform.chain.epoch()
    platform.chain.advance()

    requests = [each for sensor in defs.sensors for each in daemon.preview(sensor)]
    assert (pods.held, row(platform, entry).status) == (held, Status.RUNNING)
    with platform.store.read() as tx:
        assert tx.epochs.newest().number == epoch

    by_job = {request.job_name: request for request in requests}
    cancelled = daemon.run(by_job["cancel_submission"])
    assert (pods.held, row(platform, entry).status) == ({"prism-stray"}, Status.FAILED)
    reconciled = daemon.run(by_job["reconcile_pods"])
    assert pods.held == set()
    for result, words in ((cancelled, "is released"), (reconciled, "deleting pod prism-stray")):
        assert any(words in each.user_message for each in daemon.instance.all_logs(result.run_id))


def test_a_seed_is_revealed_by_a_run_once_nothing_needs_it(make_platform, daemon):
    platform = daemon.platform = make_platform(round_epochs=1)
    entry = submit(platform, toy())
    with platform.store.write() as tx:
        run = tx.runs.update(
            tx.runs.open(entry, backend="local", launch_round=1).id, state="training"
        )
    platform.chain.advance()
    daemon.run_next(epochs)
    assert all(daemon.run(request).success for request in daemon.tick(rounds))
    with platform.store.write() as tx:
        assert not tx.rounds.get(1).is_revealed
        tx.runs.update(run.id, state="failed")
    daemon.run_next(rounds)
    with platform.store.read() as tx:
        assert tx.rounds.get(1).is_revealed


def test_an_undelivered_epoch_does_not_hide_the_next(platform, daemon):
    compose_leaves(platform, observe_chain(platform, platform.chain).epoch)
    platform.chain.advance()
    assert daemon.due(epochs) == [("emit_epoch", "0"), ("emit_epoch", "1")]


def test_the_leaves_are_listed_and_their_check_names_its_epoch(platform, daemon):
    platform.chain.register(ALICE)
    platform.chain.advance()
    add_scored(platform.store, ALICE, Score(7))
    result = daemon.run_next(epochs)
    [shown] = result.asset_materializations_for_node("epoch_leaves")
    outcomes = [each.data["outcome"] for each in shown.metadata["all leaves"].records]
    assert outcomes == ["7", "no score: not attempted"]
    assert [check.partition for check in result.get_asset_check_evaluations()] == ["1"]


def test_the_score_asset_follows_a_score_that_changes_elsewhere(platform, daemon):
    def shown():
        [record] = daemon.instance.fetch_materializations(dg.AssetKey("score"), limit=1).records
        return record.partition_key, record.asset_materialization.metadata["score"].value

    entry = add_scored(platform.store, ALICE, Score(7), status=Status.TERMINATED)
    daemon.run_next(new_scores)
    assert (shown(), daemon.due(new_scores)) == ((entry, 7), [])
    with platform.store.write() as tx:
        tx.scores.record(entry, Score(5), mode="benchmarks", labels=row(platform, entry).labels)
    daemon.run_next(new_scores)
    assert (shown(), daemon.due(new_scores)) == ((entry, 5), [])


def test_work_is_requested_again_after_one_of_its_runs_was_deleted(daemon):
    def fail_once():
        request = attempts.Attempts.of(daemon.instance, "work").next_request("publish_lake")
        request = request.with_replaced_attrs(
            tags={**request.tags, "dagster/run_key": request.run_key}
        )
        return daemon.record(request, RunStatus.CANCELED)

    first, _ = fail_once(), fail_once()
    daemon.instance.delete_run(first.run_id)
    assert fail_once().tags["dagster/run_key"] == "work/2"


def test_stored_leaves_go_out_while_the_chain_is_away(platform, daemon, monkeypatch):
    def away():
        raise OperatorFault("the chain did not answer")

    number = observe_chain(platform, platform.chain).epoch
    compose_leaves(platform, number)
    monkeypatch.setattr(platform.chain, "epoch", away)
    assert daemon.run_next(epochs).success and due_epoch(platform.store) is None
    assert platform.duties.age_s("chain") is None and platform.duties.age_s("sensor.epochs") < 60
    with pytest.raises(Exception, match="did not answer"):
        daemon.tick(epochs)
