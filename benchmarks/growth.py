"""Idle ticks, and the write lock of an epoch's leaves, at ten times the size against one time.

One time is 1,000 scored entries and 500 epochs of 256 leaves. A tenth of the entries are claims too
weak to be verified. A tick is the sensor's own CPU time, without the daemon's call and records.
"""

import contextlib
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import dagster as dg
import sqlalchemy as sa

from benchmarks.comparison import Comparison
from benchmarks.stored_runs import stock
from prism_assets.definitions import defs
from prism_assets.resources import resources_of
from prism_assets.runtime.instance import Instance
from prism_core.metagraph import Metagraph
from prism_core.submission import Labels
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from prism_resources.store import Transaction
from prism_services.emission.leaves import compose_leaves, deliver_leaves

ENTRIES, EPOCHS, SCALES, REPEATS = 1_000, 500, (10, 1), 25
SENSORS = ("audits", "champion", "epochs", "intake", "running_pods", "new_scores")
HISTORY = (
    "UPDATE submissions SET bits_per_byte = (SELECT sealed_loss FROM scores WHERE id = score_id)",
    "UPDATE submissions SET bits_per_byte = 2 WHERE score_id % 10 = 0",
    "UPDATE scores SET labels = :claim, sealed_loss = NULL WHERE id % 10 = 0",
    "INSERT INTO sealed_exams (submission_id, run_id, text_id, state, losses, ended_at_ms) "
    "SELECT submission_id, id, 1, 'done', :losses, 1 FROM runs WHERE id % 10 != 0",
    "INSERT INTO audits (submission_id, run_id, retrain, state, result, started_at_ms) "
    "SELECT submission_id, id, 1, 'passed', '{\"step\": 3}', 1 FROM runs WHERE id % 10 != 0",
)
EARLIER_EPOCHS = (
    "WITH RECURSIVE n (epoch) AS (SELECT :first + 1 UNION ALL SELECT epoch + 1 FROM n WHERE epoch "
    "< :last) INSERT INTO epochs (epoch, metagraph, revision, delivered_revision, observed_at_ms) "
    "SELECT n.epoch, json_set(metagraph, '$.epoch', n.epoch), 1, 1, 1 FROM n, epochs "
    "WHERE epochs.epoch = :first",
    "INSERT INTO leaves SELECT epochs.epoch, miner_hotkey, score, no_score_reason, signature, 1 "
    "FROM epochs CROSS JOIN leaves WHERE leaves.epoch = :first AND epochs.epoch > :first",
)


def measure() -> list[Comparison]:
    with contextlib.ExitStack() as stack:
        platforms = [_stocked(stack, scale) for scale in SCALES]
        figures = {
            ("In the write lock: an epoch that takes every score", "s"): [
                _emit(each) for each in platforms
            ]
        }
        for platform, scale in zip(platforms, SCALES, strict=True):
            _add_epochs(platform, scale * EPOCHS)
        for work, is_busy in (("an epoch's leaves", False), ("the same while pods run", True)):
            figures[f"In the write lock: {work}", "s"] = [
                statistics.median(_emit(_in_next_epoch(each), is_busy=is_busy) for _ in range(3))
                for each in platforms
            ]
        sensors = [_ticks(stack, each) for each in platforms]
        for name in SENSORS:
            pairs = [[ticks[name]() for ticks in sensors] for _ in range(REPEATS)]
            medians = map(statistics.median, zip(*pairs, strict=True))
            figures[f"An idle tick of `{name}`", "CPU ms"] = list(medians)
    against = f"the same at {ENTRIES:,} entries and {EPOCHS} epochs"
    return [
        Comparison(work=f"{work}, at ten times", unit=unit, ours=ten, baseline=one, against=against)
        for (work, unit), (ten, one) in figures.items()
    ]


def _stocked(stack: contextlib.ExitStack, scale: int) -> Platform:
    home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    platform = Platform(Settings(home=home, dev_epoch_seconds=3600))
    stack.callback(platform.store.close)
    stock(platform, scored=scale * ENTRIES)
    claim = Labels(profile=platform.settings.profile, attested=True, verified=False)
    values = {"claim": claim.model_dump_json(), "losses": json.dumps([1.23456789] * 400)}
    with platform.store.write() as tx:
        tx.sealed.add_text("0" * 64, 400)
        for statement in HISTORY:
            tx.connection.execute(sa.text(statement), values)
    return platform


def _newest(platform: Platform) -> Metagraph:
    with platform.store.read() as tx:
        epoch = tx.epochs.newest()
    assert epoch is not None
    return epoch.metagraph


def _add_epochs(platform: Platform, count: int) -> None:
    first = _newest(platform).epoch
    with platform.store.write() as tx:
        for statement in EARLIER_EPOCHS:
            tx.connection.execute(sa.text(statement), {"first": first, "last": first + count})


def _in_next_epoch(platform: Platform) -> Platform:
    last = _newest(platform)
    with platform.store.write() as tx:
        tx.epochs.add(last.model_copy(update={"epoch": last.epoch + 1}))
    return platform


def _emit(platform: Platform, *, is_busy: bool = False) -> float:
    """Returns how long composing held the lock. If busy, rows are written before each turn."""
    held_s, write, number = 0.0, platform.store.write, _newest(platform).epoch

    @contextlib.contextmanager
    def timed() -> Iterator[Transaction]:
        nonlocal held_s
        if is_busy:
            with write() as tx:
                tx.runs.update(1, not_before_ms=time.monotonic_ns())
                tx.submissions.update(tx.runs.get(1).submission_id, retry_count=0)
        with write() as tx:
            started = time.monotonic()
            yield tx
        held_s += time.monotonic() - started

    with mock.patch.object(platform.store, "write", timed):
        assert compose_leaves(platform, number)
    deliver_leaves(platform, None, number)
    return held_s


def _ticks(stack: contextlib.ExitStack, platform: Platform) -> dict[str, Callable[[], float]]:
    """Returns, for each sensor, a call that ticks it once and returns the CPU time."""
    tip = _newest(platform).epoch
    stack.enter_context(mock.patch.object(platform.chain, "epoch", lambda: tip))
    home = stack.enter_context(Instance(platform)).home
    instance = stack.enter_context(dg.DagsterInstance.from_config(str(home)))
    with platform.store.read() as tx:
        caught_up = {"audits": "sealed_text/1", "new_scores": str(tx.scores.latest_id())}

    def ticker(name: str) -> Callable[[], float]:
        context = dg.build_sensor_context(
            instance=instance, cursor=caught_up.get(name), resources=resources_of(platform)
        )
        stack.enter_context(context)
        sensor = defs.resolve_sensor_def(name)

        def tick() -> float:
            started = time.process_time()
            assert not sensor.evaluate_tick(context).run_requests, f"`{name}` is not idle"
            return 1000 * (time.process_time() - started)

        return tick

    return {name: ticker(name) for name in SENSORS}
