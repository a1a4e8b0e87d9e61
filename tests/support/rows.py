"""Rows put straight into a store, for tests that need neither a pin nor a pod."""

import sqlalchemy as sa

from prism_core.intake import DEV_PIN_ID, Bundle
from prism_core.recipe import DEV
from prism_core.submission import Labels, Submission
from prism_resources.store.schema import metadata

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


def add_scored(store, hotkey, outcome, attested=True, **changes):
    with store.write() as tx:
        submission_id = add_row(tx, hotkey, **changes)
        labels = Labels(profile=changes.get("profile", "dev"), attested=attested)
        tx.scores.record(submission_id, outcome, mode="benchmarks", labels=labels)
    return submission_id


def spent(store):
    """The distinct row counts of the tables that an accepted submission writes to."""
    with store.read() as tx:
        return {
            tx.connection.scalar(sa.select(sa.func.count()).select_from(metadata.tables[name]))
            for name in ("submissions", "bundles", "slots", "events")
        }
