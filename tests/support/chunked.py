"""Copies of one real run under a mended key, and all that regrading and rescoring store."""

import shutil

from prism_core.lifecycle import Status
from prism_resources import evidence
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from prism_resources.store import schema
from prism_services.foundations.packs import kept_pack
from prism_services.grading.grade import grade_run
from prism_services.grading.regrade import correct_pack, to_regrade
from prism_services.operations.backup import restore
from prism_services.scoring.anchors import calibrate
from prism_services.scoring.rescore import apply_rescoring, plan_rescoring
from tests import samples
from tests.support import pipeline
from tests.support.rescoring import CLEAN, mend
from tests.support.rows import add_row, store_metrics

SAMPLE = samples.FOLDER / "001"
RULE = "composite-v4"
SETTINGS = {"dev_epoch_seconds": 1e10, "scoring_mode": "composite", "anchor_version": 4}


def corrected_field(folder, copies, **settings):
    """The original stands on its audit's responses, and each copy on the pod's."""
    folder.mkdir(exist_ok=True)
    (folder / "backup.tar").write_bytes(samples.backup_tar(SAMPLE))
    platform = Platform(Settings(home=folder / "home", **SETTINGS, **settings))
    restore(platform, folder / "backup.tar")
    original = pipeline.row(platform, samples.facts(SAMPLE)["submission_id"])
    run = pipeline.latest_run(platform, original.id)
    assert calibrate(platform, [original.id], base=3).version == 4
    metrics = pipeline.metrics(platform, original.id)
    del metrics["audit_id"]
    metrics["manifest_sha256"] = evidence.check(platform.home.run_files(run).evidence).sha256
    for number in range(copies):
        with platform.store.write() as tx:
            id = add_row(tx, f"{number:064x}", status=Status.TERMINATED)
            copy = tx.runs.open(
                id, backend="local", order=run.order_json, launch_round=run.launch_round
            )
            tx.runs.update(copy.id, state="harvested", round=run.round, pack_digest=run.pack_digest)
            store_metrics(tx, copy.id, metrics)
            tx.runs.save_verdict(id, copy.id, CLEAN)
            tx.scores.record(id, original.outcome, mode="benchmarks", labels=original.labels)
        shutil.copytree(
            platform.home.run_files(run).evidence, platform.home.run_files(copy).evidence
        )
    correct(platform, run.pack_digest, folder / "mended", rows=1000)
    return platform


def correct(platform, digest, out, *, rows):
    other_choice = dict.fromkeys(range(rows), lambda item: {"gold": 1 - item.gold})
    mended = mend(kept_pack(platform.home, digest), out, {"g2/piqa.jsonl": other_choice})
    assert correct_pack(platform, digest, mended).recorded


def regrade_one_by_one(platform):
    for id in to_regrade(platform.store):
        grade_run(platform, id)


def rescore_whole(platform):
    apply_rescoring(platform, plan_rescoring(platform))


def stored(platform):
    """All but the times."""
    found = {}
    with platform.store.read() as tx:
        for table in (schema.submissions, schema.run_metrics, schema.scores, schema.outbox):
            columns = [each for each in table.c if not each.name.endswith("_at_ms")]
            query = table.select().with_only_columns(*columns).order_by(*table.primary_key)
            found[table.name] = [dict(row) for row in tx.connection.execute(query).mappings()]
    found["items"] = platform.lake.query("FROM run_items ORDER BY ALL").to_pylist()
    traces = platform.home.root / "traces"
    found["traces"] = {
        each.relative_to(traces): each.read_text() for each in traces.glob("*/*.json")
    }
    return found
