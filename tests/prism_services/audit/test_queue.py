"""Who is paid before an audit, and who is audited next."""

import pytest

from prism_core.lifecycle import Status
from prism_core.outcome import Score
from prism_core.submission import Labels
from prism_resources.store.audits import AttemptFault
from prism_services.audit.verification import due_audit
from prism_services.emission.leaves import compose_leaves
from prism_services.foundations.rounds import observe_chain
from tests.support import pipeline
from tests.support.rows import ALICE, BOB, CAROL, add_row

DAVE = "d4" * 32


def field(platform, *entries):
    for hotkey, _, _ in entries:
        platform.chain.register(hotkey)
    platform.chain.advance()
    observe_chain(platform, platform.chain)
    ids = {}
    with platform.store.write() as tx:
        for hotkey, value, audited in entries:
            ids[hotkey] = add_row(tx, hotkey, status=Status.TERMINATED)
            labels = Labels(
                profile="dev", attested=True, contamination_checked=True, audited=audited
            )
            tx.scores.record(ids[hotkey], Score(value), mode="benchmarks", labels=labels)
    return ids


def paid(platform):
    leaves = compose_leaves(platform, platform.chain.epoch())
    miners = (leaf for leaf in leaves if leaf.hotkey in (ALICE, BOB, CAROL, DAVE))
    return {leaf.hotkey for leaf in miners if getattr(leaf.outcome, "value", 0)}


@pytest.mark.parametrize(
    ("mode", "waiting"),
    [("wta", {BOB, CAROL}), ("top3", {BOB, CAROL, DAVE}), ("sig", {BOB, CAROL, DAVE})],
)
def test_the_audited_champion_is_paid_while_better_scores_wait_best_first(
    make_platform, mode, waiting
):
    platform = make_platform(audit_compute="local", emission_mode=mode)
    ids = field(
        platform, (ALICE, 500, True), (BOB, 600, False), (CAROL, 700, False), (DAVE, 400, False)
    )
    assert paid(platform) == {ALICE}
    assert due_audit(platform, platform.audit_compute)[0] == ids[CAROL]
    assert {key for key, id in ids.items() if pipeline.row(platform, id).waiting_for} == waiting


def test_with_no_audit_compute_the_best_is_paid_unaudited_and_nothing_waits(make_platform):
    before = make_platform(audit_compute="local")
    ids = field(before, (ALICE, 500, True), (BOB, 600, False))
    assert due_audit(before, before.audit_compute)
    platform = make_platform()
    assert (due_audit(platform, platform.audit_compute), paid(platform)) == (None, {BOB})
    row = pipeline.row(platform, ids[BOB])
    assert (row.waiting_for, row.labels.audited) == (None, False)


def test_one_whose_audit_broke_holds_up_no_other(make_platform):
    platform = make_platform(audit_compute="local")
    ids = field(platform, (ALICE, 500, False), (BOB, 600, False))
    with platform.store.write() as tx:
        run = tx.runs.open(ids[BOB], backend="local", order="", launch_round=1)
        audit = tx.audits.open(ids[BOB], run.id, retrain=False)
        tx.audits.update(audit.id, "faulted", AttemptFault(error="the disk is full"))
    assert due_audit(platform, platform.audit_compute)[0] == ids[ALICE]
    assert "the disk is full" in pipeline.row(platform, ids[BOB]).waiting_for
