"""When the champion is examined again, and what a failed re-run costs it. The pod is scripted."""

import contextlib
from datetime import UTC, datetime
from unittest import mock

import pytest

from eval_packs import Battery, draw_exam, grade
from harness.protocol.exam import Responses
from harness.protocol.layout import RunFolder
from harness.protocol.report import Failure
from prism_core.emission.crown import rerun_draw
from prism_core.errors import OperatorFault
from prism_core.outcome import Score
from prism_core.submission import Labels
from prism_resources.checkpoints import CheckpointPruned
from prism_resources.clock import now_ms
from prism_resources.compute import Compute, PodState
from prism_services.audit import champion_rerun
from prism_services.audit.jobs import audit_compute_is_free
from prism_services.emission.contenders import slice_id
from prism_services.emission.leaves import compose_leaves, deliver_leaves
from prism_services.foundations.packs import current_pack
from prism_services.foundations.rounds import observe_chain
from prism_services.runs import driver
from prism_services.runs.checkpoints import staged_checkpoint
from tests.prism_services.operations.parked import CLEAN
from tests.support.rows import ALICE, add_row, store_metrics


class FailingPods(Compute):
    name = "local"

    def __init__(self, stage):
        self.stage, self.live = stage, set()

    def boot(self, pod_id):
        return PodState("done", "ready")

    def provide(self, pod_id, inputs):
        self.live.add(pod_id)

    def start(self, pod_id, phase):
        assert phase == "exam"

    def poll(self, pod_id, phase):
        return PodState("failed", "", Failure(stage=self.stage, reason="crashed", message=""))

    def release(self, pod_id):
        self.live.discard(pod_id)


def turn(platform):
    platform.chain.advance()
    number = observe_chain(platform, platform.chain).epoch
    compose_leaves(platform, number)
    deliver_leaves(platform, platform.gateway, number)
    return number


@pytest.fixture
def reign(make_platform, tmp_path, monkeypatch):
    """Alice is champion from round 1, which the next epoch ends. Round 2 has eight epochs."""
    platform = make_platform(emission_mode="sig", round_epochs=1)
    platform.chain.register(ALICE)
    observe_chain(platform, platform.chain)
    pack, battery = current_pack(platform), Battery.sized("dev", groups=["g1", "g2"])
    silent = grade(
        draw_exam(pack, seed=b"", battery=battery)[1], Responses(exam_sha256="", answers={})
    )
    measured = {
        key: {**metric.model_dump(), "value": 0.9} for key, metric in silent.metrics.items()
    }
    with platform.store.write() as tx:
        champion = add_row(tx, ALICE)
        run = tx.runs.open(champion, backend="local", order="", launch_round=1)
        bound = {"round": 1, "pack_digest": pack.digest, "battery": battery}
        tx.runs.update(run.id, state="harvested", **bound)
        store_metrics(tx, run.id, {"battery": {"metrics": measured}})
        labels = Labels(profile="dev", attested=True, contamination_checked=True, verified=True)
        tx.scores.record(
            champion, Score(900_000), mode="benchmarks", labels=labels, sealed_loss=1.0
        )
        tx.rounds.adopt_pack(pack.digest, "private")
    staged = contextlib.nullcontext((RunFolder(tmp_path), None))
    monkeypatch.setattr(champion_rerun, "staged_checkpoint", lambda *_: staged)
    return make_platform(emission_mode="sig", round_epochs=8), champion, pack.digest


def test_on_a_new_slice_it_falls_due_by_the_draw_and_at_the_latest_in_the_last_epoch(reign):
    platform, _, digest = reign
    for _ in range(8):
        number = turn(platform)
        with platform.store.read() as tx:
            drawn = rerun_draw(number, slice_id(tx, 2, digest), ALICE).due
        assert bool(champion_rerun.due_rerun(platform, platform.audit_compute)) == (
            drawn or number == 8
        )


@pytest.mark.parametrize(
    ("stage", "last"), [("jail", ("failed", None)), ("battery", ("done", "Regressed"))]
)
def test_our_faults_cost_the_champion_nothing_and_its_own_do_not_shield_it(reign, stage, last):
    platform, champion, _ = reign
    platform.audit_compute = FailingPods(stage)
    for _ in range(8):
        turn(platform)
    while champion_rerun.due_rerun(platform, platform.audit_compute):
        champion_rerun.advance_rerun(platform, platform.audit_compute)
    with platform.store.read() as tx:
        found = [(each.state, each.verdict) for each in tx.reruns.of(champion)]
    assert found == [("failed", None)] * 3 + [last]
    assert platform.audit_compute.live == set()


def test_a_round_stays_secret_while_a_rerun_is_on_its_slice(reign):
    platform = reign[0]
    platform.audit_compute = FailingPods("jail")
    for _ in range(8):
        turn(platform)
    revealed = []
    for _ in range(2):  # start it, then harvest it
        champion_rerun.advance_rerun(platform, platform.audit_compute)
        turn(platform)
        with platform.store.read() as tx:
            revealed.append(tx.rounds.get(2).is_revealed)
    assert revealed == [False, True]


class SilentBox(FailingPods):
    """It takes a job, and then answers nothing more."""

    def poll(self, pod_id, phase):
        raise OperatorFault("no route to host")

    def release(self, pod_id):
        raise OperatorFault("no route to host")


def later(monkeypatch, seconds):
    monkeypatch.setattr(driver, "now_ms", lambda: now_ms() + 1000 * seconds)


def test_a_lost_checkpoint_frees_the_audit_compute_and_is_tried_again_later(reign, monkeypatch):
    platform, champion, _ = reign
    monkeypatch.setattr(champion_rerun, "staged_checkpoint", staged_checkpoint)
    for _ in range(8):
        turn(platform)
    while champion_rerun.due_rerun(platform, platform.audit_compute):
        champion_rerun.advance_rerun(platform, platform.audit_compute)
    with platform.store.read() as tx:
        assert audit_compute_is_free(platform.settings, tx)
        attempts = tx.reruns.of(champion)
    assert [(each.state, each.verdict) for each in attempts] == [("failed", None)] * 4
    assert "has no checkpoint" in attempts[-1].fault.error
    later(monkeypatch, 31)
    assert champion_rerun.due_rerun(platform, platform.audit_compute)


def test_a_champion_whose_checkpoint_was_pruned_is_trained_again(reign, monkeypatch):
    platform, champion, _ = reign
    staging = mock.Mock(side_effect=CheckpointPruned(datetime(2026, 1, 2, tzinfo=UTC)))
    monkeypatch.setattr(champion_rerun, "staged_checkpoint", staging)
    for _ in range(8):
        turn(platform)
    with platform.store.write() as tx:
        tx.runs.save_verdict(champion, tx.runs.latest(champion).id, CLEAN)
    fault = champion_rerun.advance_rerun(platform, platform.audit_compute).fault
    assert "pruned on 2026-01-02" in fault.error and not fault.is_own
    assert champion_rerun.due_rerun(platform, platform.audit_compute) is None
    with platform.store.read() as tx:
        assert not tx.submissions.get(champion).is_verified


def test_a_rerun_on_a_box_that_stops_answering_ends(reign, monkeypatch):
    platform, box = reign[0], SilentBox(None)
    for _ in range(8):
        turn(platform)
    assert champion_rerun.advance_rerun(platform, box).state == "examining"
    assert champion_rerun.due_rerun(platform, box) is None
    later(monkeypatch, platform.settings.pod_silence_s + 1)
    assert champion_rerun.due_rerun(platform, box)
    ended = champion_rerun.advance_rerun(platform, box)
    assert (ended.state, ended.fault.is_own) == ("failed", False)


def test_an_error_that_nobody_foresaw_ends_the_attempt_and_is_not_quoted(reign):
    platform, box = reign[0], FailingPods(None)
    for _ in range(8):
        turn(platform)
    box.start = lambda pod_id, phase: int("a secret")
    ended = champion_rerun.advance_rerun(platform, box)
    assert (ended.state, ended.fault.error, box.live) == ("failed", "ValueError", set())
