"""Where an audit's results lie, and which evidence a run's score rests on."""

from pathlib import Path

from prism_core.submission import Json, Run
from prism_resources.platform import Platform
from prism_resources.store.audits import Audit
from prism_services.run_files import RESPONSES, TRAINING, run_files

REPORT = "audit.json"
POD_RESPONSES = f"pod.{RESPONSES}"
CHECKPOINT_RESPONSES = f"checkpoint.{RESPONSES}"
UNTRAINED_RESPONSES = f"untrained.{RESPONSES}"
RETRAINED_RESPONSES, RETRAINED_TRAINING = f"retrained.{RESPONSES}", f"retrained.{TRAINING}"


def collected(platform: Platform, audit: Audit) -> Path:
    """What its sittings have returned, until it ends."""
    return platform.home / "exams" / f"audit-{audit.id}"


def audit_evidence(platform: Platform, run: Run, audit_id: int) -> Path:
    return run_files(platform, run).evidence.with_name(f"run-{run.id}-audit-{audit_id}")


def standing_evidence(platform: Platform, run: Run, metrics: Json | None) -> Path:
    """The folder that these stored metrics were graded from: an audit's, or else the pod's."""
    audit_id = metrics.get("audit_id") if metrics else None
    return (
        audit_evidence(platform, run, audit_id) if audit_id else run_files(platform, run).evidence
    )
