"""Stored samples of every format, as the PRISM of their day wrote them. None is ever changed.

A numbered folder holds a backup of a whole small home, the claims of an export, and `sample.json`,
which says what versions are in it and what must be found there.
"""

import json
import lzma
from pathlib import Path

from alembic.script import ScriptDirectory

from eval_packs import Key, Manifest
from eval_packs.grading import marking
from eval_packs.grading.run_metrics import METRICS_VERSION
from harness.protocol.exam import Exam, Responses
from harness.protocol.order import Order
from harness.protocol.report import CheckpointIndex, TrainingReport
from prism_core import evidence
from prism_core.epoch_record import EpochRecord
from prism_resources import checkpoints, vault
from prism_resources.chain import local
from prism_resources.compute.lium import ledger as lium
from prism_resources.compute.verda import ledger as verda
from prism_resources.lake import parquet
from prism_resources.store.database import MIGRATIONS
from prism_services.operations import backup
from prism_services.publishing.model_card import Reference

FOLDER = Path(__file__).parent
BACKUP, CLAIMS, FACTS = "backup.tar.xz", "export.json", "sample.json"
POD, MODEL, API_KEY = "prism-sample-1", "sample/model", "a-sample-key"
DOCUMENTS = {
    "pack": Manifest,
    "checkpoint": CheckpointIndex,
    "checkpoint receipt": checkpoints.CheckpointReceipt,
    "evidence": evidence.EvidenceManifest,
    "export": evidence.Export,
    "epoch record": EpochRecord,
    "order": Order,
    "exam": Exam,
    "key": Key,
    "training report": TrainingReport,
    "responses": Responses,
    "lium ledger": lium.PodRecord,
    "verda ledger": verda.DeploymentRecord,
    "reference": Reference,
    "chain": local._State,
}


def samples():
    return sorted(path.parent for path in FOLDER.glob(f"*/{FACTS}"))


def facts(sample):
    return json.loads((sample / FACTS).read_text())


def backup_tar(sample):
    return lzma.decompress((sample / BACKUP).read_bytes())


def versions():
    """What this code writes."""
    return {
        "database": ScriptDirectory(str(MIGRATIONS)).get_current_head(),
        "metrics": METRICS_VERSION,
        "traces": marking.FORMAT,
        "vault seal": vault.FORMAT[0],
        "lake": parquet.FORMAT,
        "backup": backup.FORMAT,
        **{name: _newest_format(document) for name, document in DOCUMENTS.items()},
    }


def unsampled():
    held = {each for sample in samples() for each in facts(sample)["versions"].items()}
    return {name: version for name, version in versions().items() if (name, version) not in held}


def _newest_format(document):
    field = document.model_fields["format"]
    return max(getattr(field.annotation, "__args__", [field.default]))
