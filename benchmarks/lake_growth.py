"""Publishing after one changed row, and the sensor's idle check, at ten times against one time.

One time is 1,000 scored submissions and 500 epochs of 256 leaves. Each size is measured in a new
process, which publishes after each of a few changes to a different submission.
"""

import multiprocessing
import random
import re
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

import duckdb

from benchmarks.comparison import Comparison
from benchmarks.stored_runs import MINERS, stock
from prism_resources.lake import ITEMS
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from prism_resources.store.schema import epochs, leaves
from prism_services.reporting.lake import publish, published_watermark, watermark

SUBMISSIONS, EPOCHS, ITEMS_A_RUN, CHANGES, TICKS = 1000, 500, 100, 7, 300
FIGURES = (
    ("publishing after one changed row", "CPU s"),
    ("publishing after one changed row", "MB written"),
    ("publishing after one changed row", "MB at the peak"),
    ("the lake sensor's idle check", "CPU ms"),
)


def measure() -> list[Comparison]:
    small, large = _at(1), _at(10)
    against = f"{SUBMISSIONS:,} submissions and {EPOCHS} epochs"
    return [
        Comparison(work=f"{work}, at ten times", unit=unit, ours=b, baseline=a, against=against)
        for (work, unit), a, b in zip(FIGURES, small, large, strict=True)
    ]


def _at(times: int) -> tuple[float, ...]:
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(1, spawn) as other:
        ids = _fill(Path(name), times)
        return other.submit(_publish_changes, Path(name), ids).result()


def _fill(home: Path, times: int) -> list[str]:
    """Stocks and publishes a home, and returns some of its submissions."""
    platform, rng = Platform(Settings(home=home)), random.Random(0)
    with closing(platform.store):
        ids = stock(platform, scored=SUBMISSIONS * times)
        hotkeys = [rng.randbytes(32).hex() for _ in range(MINERS)]
        with platform.store.write() as tx:
            last = tx.connection.execute(epochs.select()).one()._asdict()
            for epoch in range(last["epoch"] + 1, last["epoch"] + 1 + EPOCHS * times):
                row = last | {"epoch": epoch, "revision": 1, "delivered_revision": 1}
                tx.connection.execute(epochs.insert(), row)
                shared = {"epoch": epoch, "score": 0, "revision": 1}
                signed = ({"miner_hotkey": key, "signature": rng.randbytes(64)} for key in hotkeys)
                tx.connection.execute(leaves.insert(), [shared | leaf for leaf in signed])
        for at in range(0, len(ids), 100):  # a hundred runs to a part, which is quicker to write
            some = ids[at : at + 100] * ITEMS_A_RUN
            items = ({"submission_id": id, "value": rng.random()} for id in some)
            platform.lake.write(ITEMS, items, part=ids[at])
        for _ in range(2):  # the second makes the draft, which a running deployment already has
            counts = publish(platform)
    assert counts["leaves"] == EPOCHS * times * MINERS and counts["submissions"] == len(ids)
    return rng.sample(ids, CHANGES)


def _publish_changes(home: Path, ids: list[str]) -> tuple[float, ...]:
    platform, seconds, written = Platform(Settings(home=home)), [], []
    for id in ids:
        with platform.store.write() as tx:
            tx.submissions.update(id, error_detail="changed")
        started, before = time.process_time(), _counter("io", "wchar")
        publish(platform)
        seconds.append(time.process_time() - started)
        written.append((_counter("io", "wchar") - before) / 1e6)
    peak = _counter("status", "VmHWM") / 1e3
    started = time.process_time()
    for _ in range(TICKS):
        assert watermark(platform.store) == published_watermark(platform)
    idle = (time.process_time() - started) / TICKS * 1e3
    with duckdb.connect(platform.lake.database, read_only=True) as db:
        found = db.sql("SELECT id FROM submissions WHERE error_detail = 'changed'").fetchall()
    assert sorted(found) == sorted((id,) for id in ids)
    return statistics.mean(seconds), statistics.mean(written), peak, idle


def _counter(file: str, name: str) -> int:
    return int(re.findall(rf"{name}:\s+(\d+)", Path("/proc/self", file).read_text())[0])
