"""Rows put straight into a store, for tests that need neither a pin nor a pod."""

import contextlib
import functools
import json
import sqlite3
import tarfile
from pathlib import Path

import sqlalchemy as sa

from eval_packs.grading.run_metrics import RunMetrics
from prism_core.intake import DEV_PIN_ID, Bundle
from prism_core.recipe import DEV
from prism_core.submission import Labels, Submission
from prism_resources.store.schema import metadata

SAMPLE = Path(__file__).parents[1] / "samples/001/backup.tar.xz"
ALICE, BOB, CAROL = "a1" * 32, "b2" * 32, "c3" * 32


def add_row(tx, hotkey=ALICE, **changes):
    number = sum(tx.submissions.counts().values())
    bundle = Bundle(DEV_PIN_ID, f"patch {number}".encode())
    fields = {
        "id": bundle.submission_id,
        "miner_hotkey": hotkey,
        "miner_coldkey": None,
        "label": None,
        "epoch": 0,
        "profile": "dev",
        "recipe": DEV.version,
        "competition_id": DEV.competition_id,
        "created_at_ms": number,
        "updated_at_ms": number,
    }
    tx.submissions.add(Submission(**{**fields, **changes}), bundle)
    return bundle.submission_id


def add_scored(store, hotkey, outcome, attested=True, sealed_loss=1.0, checked=False, **changes):
    """A verified score or, with no sealed loss, a claim."""
    with store.write() as tx:
        submission_id = add_row(tx, hotkey, **changes)
        trust = {"attested": attested, "verified": sealed_loss is not None}
        labels = Labels(
            profile=changes.get("profile", "dev"), contamination_checked=checked, **trust
        )
        tx.scores.record(
            submission_id, outcome, mode="benchmarks", labels=labels, sealed_loss=sealed_loss
        )
    return submission_id


def spent(store):
    """The distinct row counts of the tables that an accepted submission writes to."""
    with store.read() as tx:
        return {
            tx.connection.scalar(sa.select(sa.func.count()).select_from(metadata.tables[name]))
            for name in ("submissions", "bundles", "slots", "events")
        }


@functools.cache
def _sample_metrics():
    with tarfile.open(SAMPLE) as archive, contextlib.closing(sqlite3.connect(":memory:")) as db:
        stored = bytearray(archive.extractfile("store.sqlite").read())
        stored[18:20] = b"\1\1"  # a database in memory cannot be in WAL mode
        db.deserialize(stored)
        return db.execute("SELECT metrics FROM run_metrics").fetchone()[0]


def whole_metrics(changes):
    """The metrics of the first stored sample's run, with no graded item, under these changes."""

    def merged(base, over):
        nested = {k: merged(base[k], v) for k, v in over.items() if isinstance(base.get(k), dict)}
        return base | over | nested

    base = json.loads(_sample_metrics())
    del base["audit_id"]
    base["battery"] |= {"metrics": {}, "chance": {}}
    base["telemetry"]["loss_series"] = base["probe_curve"] = []
    return RunMetrics.model_validate(merged(base, changes))


def store_metrics(tx, run_id, changes):
    is_whole = "metrics_version" in changes
    tx.runs.save_metrics(run_id, RunMetrics(**changes) if is_whole else whole_metrics(changes))
