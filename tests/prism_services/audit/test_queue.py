"""Who is paid before a verification, and whose claim is verified next."""

import itertools

import pytest

from prism_core.audit import AuditReport
from prism_core.lifecycle import Status
from prism_core.outcome import Score
from prism_resources.store.audits import AttemptFault, AuditOutcome
from prism_resources.store.submissions import Submissions
from prism_services.audit.jobs import audit_compute_is_free
from prism_services.audit.queue import claims_to_verify
from prism_services.audit.verification import due_audit
from prism_services.emission.leaves import compose_leaves
from prism_services.foundations.rounds import observe_chain
from prism_services.runs.launch import free_pods
from tests.support import pipeline
from tests.support.rescoring import CLEAN
from tests.support.rows import ALICE, BOB, CAROL, add_scored

DAVE = "d4" * 32
NUMBERS = itertools.count(1)


def enter(platform, score, loss, hotkey=None, sealed_loss=None, **more):
    hotkey = hotkey or f"{next(NUMBERS):064x}"
    platform.chain.register(hotkey)
    platform.chain.advance()
    observe_chain(platform, platform.chain)
    more |= {"status": Status.TERMINATED, "bits_per_byte": loss, "sealed_loss": sealed_loss}
    return add_scored(platform.store, hotkey, Score(score), checked=True, **more)


def due(platform):
    return (due_audit(platform, platform.audit_compute) or [None])[0]


def end_audit(platform, id, state, result):
    with platform.store.write() as tx:
        run = tx.runs.open(id, backend="local", launch_round=1)
        tx.audits.update(tx.audits.open(id, run.id, retrain=True).id, state, result)


def find_false(platform, id):
    report = AuditReport(pod_manifest_sha256="")
    outcome = AuditOutcome(score_before=1, score=0, review=CLEAN, report=report)
    end_audit(platform, id, "failed", outcome)
    with platform.store.write() as tx:
        tx.scores.record(id, Score(0), mode="benchmarks", labels=tx.submissions.get(id).labels)


@pytest.mark.parametrize(
    ("mode", "waiting"),
    [("wta", {BOB, CAROL}), ("top3", {BOB, CAROL, DAVE}), ("sig", {BOB, CAROL, DAVE})],
)
def test_the_verified_champion_is_paid_while_better_claims_wait(make_platform, mode, waiting):
    platform = make_platform(emission_mode=mode)
    ids = {
        ALICE: enter(platform, 500, 1.0, ALICE, sealed_loss=1.0),
        BOB: enter(platform, 600, 1.004, BOB),  # a tie on loss, with the better score
        CAROL: enter(platform, 400, 0.9, CAROL),  # the better model
        DAVE: enter(platform, 900, 1.1, DAVE),  # a table
    }
    leaves = compose_leaves(platform, platform.chain.epoch())
    assert {leaf.hotkey for leaf in leaves if getattr(leaf.outcome, "value", 0)} & {*ids} == {ALICE}
    assert due(platform) == ids[CAROL]
    assert {key for key, id in ids.items() if pipeline.row(platform, id).waiting_for} == waiting


def test_a_champion_that_memorised_the_validation_cut_keeps_no_better_claim_out(platform):
    enter(platform, 500, 0.5, sealed_loss=1.0)
    better, _ = enter(platform, 400, 0.95), enter(platform, 400, 1.05)
    with platform.store.read() as tx:
        assert [row.id for row in claims_to_verify(platform.settings, tx)] == [better]


def test_one_whose_audit_broke_holds_up_no_other(platform):
    second, best = enter(platform, 500, 1.0), enter(platform, 600, 1.0)
    end_audit(platform, best, "faulted", AttemptFault(error="the disk is full"))
    assert due(platform) == second
    assert "the disk is full" in pipeline.row(platform, best).waiting_for


@pytest.mark.parametrize("coldkeys", [["ee" * 32] * 3, ["e1" * 32, "e2" * 32, "e3" * 32]])
def test_false_claims_cannot_hold_the_queue_while_another_waits(platform, coldkeys):
    honest = enter(platform, 400, 1.0)
    lies = [enter(platform, 900, 0.5 + n / 10, miner_coldkey=key) for n, key in enumerate(coldkeys)]
    assert due(platform) == lies[0]
    find_false(platform, lies[0])
    assert due(platform) == honest


def test_a_coldkey_that_has_had_a_turn_waits_for_those_that_have_not(platform):
    first, second = (enter(platform, 900, loss, miner_coldkey="ee" * 32) for loss in (0.5, 0.6))
    honest = enter(platform, 400, 1.0)
    find_false(platform, first)
    assert due(platform) == honest != second


def test_runs_and_audits_take_turns_on_one_live_machine(platform):
    claim, live = (
        enter(platform, 400, 1.0),
        platform.settings.model_copy(update={"profile": "live"}),
    )
    with platform.store.write() as tx:
        run = tx.runs.open(claim, backend="local", launch_round=1)
        assert audit_compute_is_free(platform.settings, tx) and not audit_compute_is_free(live, tx)
        tx.runs.update(run.id, released_at_ms=1)
        assert audit_compute_is_free(live, tx) and free_pods(live, tx) == 1
        tx.audits.open(claim, run.id, retrain=True)
        assert (free_pods(live, tx), free_pods(platform.settings, tx)) == (0, 1)


def test_an_idle_tick_reads_no_entry_and_misses_no_change_or_retry(
    platform, make_platform, monkeypatch
):
    other_process, claim = make_platform(), enter(platform, 500, 1.0)
    assert due(platform) == claim
    end_audit(other_process, claim, "faulted", AttemptFault(error="the disk is full"))
    assert due(platform) is None
    with monkeypatch.context() as patch:
        patch.delattr(Submissions, "scored")
        assert due(platform) is None
        patch.setattr("prism_services.runs.driver.now_ms", lambda: 1 << 60)
        assert due(platform) == claim
    better = enter(other_process, 600, 0.9)
    assert due(platform) == better
