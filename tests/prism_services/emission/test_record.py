"""An epoch's record alone gives its leaves again, and is stored compactly."""

import json
import random

import pytest
import sqlalchemy as sa

from eval_packs import Metric
from prism_core.emission.crown import PAIRED_METRICS
from prism_core.emission.paired import plainly_resampled_wins, resampled_wins
from prism_core.epoch_record import SignedRecord
from prism_core.lifecycle import Status
from prism_core.outcome import Score
from prism_core.scoring.bootstrap import plainly_resampled_means, resampled_means
from prism_core.signed import RECORD_CONTEXT, canonical, is_signed_by
from prism_resources.store import Store
from prism_resources.store.database import copy_rows
from prism_resources.store.schema import record_parts
from prism_services.emission.leaves import compose_leaves, deliver_leaves
from prism_services.evidence.public import signed_record
from prism_services.foundations.rounds import observe_chain
from prism_services.operations.switch import switch
from prism_services.scoring.score import register_architecture
from tests.prism_services.operations.parked import CLEAN
from tests.support.pipeline import next_pay
from tests.support.rows import ALICE, BOB, CAROL, add_scored, store_metrics

PACK, PROSE = "9a" * 32, PAIRED_METRICS[0]


def started(make_platform, **settings):
    platform = make_platform(round_epochs=1, **settings)
    for hotkey in (ALICE, BOB, CAROL):
        platform.chain.register(hotkey)
    observe_chain(platform, platform.chain)
    return platform


def losses(loss):
    return Metric(value=loss, clusters={f"document#{at}": loss for at in range(120)})


def enter(platform, hotkey, score, *, loss, sealed_loss=1.0):
    id = add_scored(
        platform.store,
        hotkey,
        Score(score),
        checked=True,
        sealed_loss=sealed_loss,
        status=Status.TERMINATED,
    )
    with platform.store.write() as tx:
        round = tx.rounds.current().number
        run = tx.runs.open(id, backend="local", launch_round=round)
        tx.runs.update(run.id, state="harvested", round=round, pack_digest=PACK)
        store_metrics(tx, run.id, {"battery": {"metrics": {PROSE: losses(loss).model_dump()}}})
        tx.runs.save_verdict(id, run.id, CLEAN)
        register_architecture(tx, id, "d1" * 32)
    return id


def replayed(store, epoch, revision=None):
    """Returns the record, once it has its signature and has given its own leaves again."""
    document = signed_record(store, epoch, revision)
    record, data = (signed := SignedRecord(**document)).record, canonical(document["record"])
    assert is_signed_by(record.public_key, data, bytes.fromhex(signed.signature), RECORD_CONTEXT)
    emission = record.emission(signed.measurements)
    assert emission.outcomes == {leaf.hotkey: leaf.outcome for leaf in record.leaves}
    assert emission.standing == record.standing
    assert all(entry.grounds.verdict == "clean" for entry in record.entries)
    return record


@pytest.mark.parametrize("mode", ["wta", "top3", "sig"])
def test_the_record_gives_the_leaves_with_the_owners_credit_and_the_paired_test(
    make_platform, mode
):
    platform = started(make_platform, emission_mode=mode, owner_arch_credit_bps=1000)
    champion = enter(platform, ALICE, 500_000, loss=1.1)
    next_pay(platform)
    enter(platform, BOB, 600_000, loss=1.0)
    enter(platform, CAROL, 700_000, loss=1.0, sealed_loss=2.0)
    with platform.store.write() as tx:
        for pack in (PACK, "8b" * 32):
            tx.reruns.finish(tx.reruns.open(champion, 2, pack).id, {PROSE: losses(1.1)}, "Holds")
    paid = next_pay(platform)
    record = replayed(platform.store, 2)
    # Under `sig` the shares are smoothed, so Alice still has the largest leaf and nothing moves.
    assert paid[BOB] == Score(300_000 if mode == "sig" else 540_000) and ALICE in paid
    assert {leaf.hotkey: leaf.outcome for leaf in record.leaves if leaf.score} == paid
    if mode == "sig":  # no challenger has the second re-run's slice, and Carol is no challenger
        assert record.standing.displaced and record.previous.standing.champion == ALICE
        assert [len(entry.slices) for entry in record.entries] == [2, 1, 0]
        owners = next_pay(platform)[ALICE].value
        assert owners > 100 * replayed(platform.store, 3).standing.shares_bps[ALICE]


def test_each_revision_keeps_its_record_through_a_backup_and_a_switch(
    make_platform, database_url, tmp_path
):
    platform = started(make_platform, database_url=database_url)
    enter(platform, ALICE, 5, loss=1.0)
    next_pay(platform)
    first = signed_record(platform.store, 1)
    enter(platform, BOB, 6, loss=1.0)
    compose_leaves(platform, 1)
    assert signed_record(platform.store, 1) == first  # until the new leaves are sealed
    deliver_leaves(platform, None, 1)
    copy = Store.sqlite(tmp_path / "copy")
    with platform.store.read() as source, copy.write() as target:
        copy_rows(source, target)
    assert [len(replayed(copy, 1, revision).entries) for revision in (1, None)] == [1, 2]
    copy.close()

    switch(platform, platform.chain)
    moved = make_platform(
        round_epochs=1, database_url=database_url, netuid=platform.settings.netuid + 1
    )
    switch(moved, moved.chain)
    [former] = (json.loads(p.read_bytes()) for p in moved.home.root.glob("former-epochs/*"))
    assert former["epoch_records"][0]["signature"] == first["signature"] and former["record_parts"]


def test_an_epoch_with_the_same_field_stores_no_new_part(make_platform):
    platform = started(make_platform, emission_mode="sig")
    enter(platform, ALICE, 5, loss=1.0)
    counts = set()
    for _ in range(3):
        next_pay(platform)
        with platform.store.read() as tx:
            counts.add(tx.connection.scalar(sa.select(sa.func.count()).select_from(record_parts)))
    assert len(counts) == 1


def test_the_base_install_draws_the_same_resamples_as_numpy():
    draw = random.Random(1).random
    won, series = (
        [draw() < 0.6 for _ in range(13)],
        [[draw() for _ in range(n)] for n in (1, 7, 40)],
    )
    assert plainly_resampled_wins(won) == resampled_wins(won)
    options = {"seed": 2**63 + 5, "replicates": 50}
    assert plainly_resampled_means(series, **options) == resampled_means(series, **options)
