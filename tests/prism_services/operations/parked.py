"""Ended runs with small parked checkpoints, for tests of pruning and backups."""

import json
import os
import shutil

from prism_core.lifecycle import Status
from prism_core.outcome import Score
from prism_core.review import Finding, Verdict
from prism_core.submission import Labels
from prism_resources.checkpoints import ParkedCheckpoint
from prism_resources.clock import now_ms
from prism_services.foundations.rounds import known_metagraph
from prism_services.foundations.terms import terms_id, terms_of
from tests.support.checkpoints import write_checkpoint
from tests.support.rows import _sample_metrics, add_row, store_metrics

SHARD = "checkpoint.shard00.safetensors"
CLEAN = Verdict(verdict="clean", rationale="", reviewer="offline")
CHEAT = Verdict.against([Finding("results_not_reproduced", "edited")], reviewer="audit")


def add_parked(
    platform, hotkey, *, days=31, payer="operator", score=500, loss=1.0, verdict=CLEAN, **run_fields
):
    """A scored entry whose run ended so many days ago. On the operator's compute it is verified."""
    known_metagraph(platform, platform.chain)
    ended_ms, terms = now_ms() - days * 86_400_000, terms_of(platform)
    with platform.store.write() as tx:
        id = add_row(tx, hotkey, status=Status.TERMINATED, bits_per_byte=loss)
        round = tx.rounds.current().number
        run = tx.runs.open(id, backend="local", launch_round=round, payer=payer)
        files = platform.home.run_files(run)
        parked = ParkedCheckpoint(id, files.checkpoint, files.receipts, None)
        with parked.receive("local_harvest", max_params=100) as staging:
            shutil.rmtree(staging.folder)
            write_checkpoint(staging.folder, fill=bytes([run.id]))
        for path in files.checkpoint.iterdir():
            os.utime(path, (ended_ms / 1000,) * 2)
        fields = {"state": "harvested", "released_at_ms": ended_ms}
        fields |= {"terms_id": terms_id(platform, tx, terms), **run_fields}
        run = tx.runs.update(run.id, checkpoint_sha256=parked.receipt().sha256, **fields)
        store_metrics(tx, run.id, {"battery": json.loads(_sample_metrics())["battery"]})
        tx.runs.save_verdict(id, run.id, verdict)
        verified = payer == "operator" and run.terms_id is not None
        labels = Labels(profile="dev", attested=True, verified=verified)
        sealed_loss = loss if verified and score else None
        tx.scores.record(
            id, Score(score), mode="benchmarks", labels=labels, sealed_loss=sealed_loss
        )
    return run


def has_weights(platform, run):
    return (platform.home.run_files(run).checkpoint / SHARD).exists()
