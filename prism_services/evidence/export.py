"""Writes a run's evidence for a third party. `folder.py` checks what it writes."""

import shutil
from pathlib import Path

from prism_core.errors import PrismError
from prism_core.evidence import Export, RevealedRound
from prism_core.rounds import Round
from prism_resources import evidence
from prism_resources.deployment import Deployment
from prism_resources.files import atomic_path
from prism_resources.store import Store
from prism_services.evidence.folder import CLAIMS, EVIDENCE
from prism_services.evidence.verify import ended_run
from prism_services.runs.results import standing_evidence


def export(deployment: Deployment, submission_id: str, out: Path) -> Export:
    """Writes the folder, with its key. Raises PrismError while a round of the run is secret."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise PrismError(f"{out} exists and is not an empty folder: choose another --out")
    ended = ended_run(deployment, submission_id)
    folder = standing_evidence(deployment.home, ended.run, ended.metrics)
    manifest = evidence.check(folder)
    ended.check_manifest(folder, manifest)
    claims = Export(
        format=1,
        submission_id=submission_id,
        manifest_sha256=manifest.sha256,
        launch_round=_revealed(deployment.store, ended.launch_round),
        exam_round=ended.exam_round and _revealed(deployment.store, ended.exam_round),
        result=ended.result,
    )
    with atomic_path(out / EVIDENCE) as partial:
        shutil.copytree(folder, partial, copy_function=shutil.copyfile)
    (out / CLAIMS).write_text(claims.model_dump_json(indent=1), encoding="utf-8")
    return claims


def _revealed(store: Store, round: Round) -> RevealedRound:
    if round.is_revealed:
        return RevealedRound.of(round)
    with store.read() as tx:
        is_open = tx.rounds.current().number == round.number
    lasts = f"it lasts through epoch {round.last_epoch}"
    cause = lasts if is_open else "its runs and audits must end"
    raise PrismError(
        f"round {round.number} is not revealed yet ({cause}), "
        "and an export would give away its seed and answers"
    )
