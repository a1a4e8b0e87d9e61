"""Writes a run's evidence for a third party, and checks such a folder with nothing else at hand."""

import shutil
from pathlib import Path

from pydantic import ValidationError

from eval_packs.exam.drawing import is_drawn_with
from prism_core.errors import PrismError
from prism_core.evidence import MANIFEST, Export, RevealedRound
from prism_core.rounds import Round
from prism_resources import evidence
from prism_resources.deployment import Deployment
from prism_resources.evidence import BadEvidence
from prism_resources.files import atomic_path
from prism_resources.store import Store
from prism_services.evidence.replay import (
    DOCUMENTS,
    Verification,
    check_probes,
    check_result,
    replay,
)
from prism_services.evidence.verify import ended_run
from prism_services.runs import results
from prism_services.runs.results import standing_evidence

CLAIMS, EVIDENCE = "export.json", "evidence"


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


def verify_folder(folder: Path) -> Verification:
    """Check an export, or the bare evidence of a run. Raises BadEvidence, naming the file."""
    return _verify_bare(folder) if (folder / MANIFEST).exists() else _verify_export(folder)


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


def _verify_bare(folder: Path) -> Verification:
    manifest = evidence.check(folder, allow_litter=True)
    if DOCUMENTS.keys() - {file.path for file in manifest.files}:
        summary = "The run failed before it had results, so its evidence was re-hashed only."
        return Verification(manifest_sha256=manifest.sha256, summary=summary)
    return Verification(
        manifest_sha256=manifest.sha256,
        replay_digest=replay(folder).basis.digest,
        summary="Re-hashed and re-graded. This is no export, so it has no claim to compare with.",
    )


def _verify_export(root: Path) -> Verification:
    claims, source, folder = _read_claims(root), str(root / CLAIMS), root / EVIDENCE
    for round in filter(None, (claims.launch_round, claims.exam_round)):
        if round.opened().commitment != round.commitment:
            raise BadEvidence(f"the seed of round {round.number} in {source} fails its commitment")
    manifest = evidence.check(folder, allow_litter=True)
    evidence.check_claim(folder, manifest, claims.manifest_sha256, source=source)

    digest, score = None, None
    summary = "The run failed, so its evidence was re-hashed only."
    if claims.result is not None:
        replayed = replay(folder, claims.result.corrections, source=source)
        harvest = replayed.harvest
        check_probes(folder, harvest.order, claims.launch_round.opened(), claims.submission_id)
        drawn_in = claims.exam_round
        if drawn_in is None or not is_drawn_with(harvest.key, drawn_in.opened().derive("exam")):
            raise BadEvidence(f"{folder / results.KEY} was not drawn with the seed in {source}")
        check_result(folder, replayed, claims.submission_id, claims.result, source=source)
        digest, score = replayed.basis.digest, claims.result.score
        summary = "Re-hashed and re-graded. The seeds and the claimed result agree."
    return Verification(
        submission_id=claims.submission_id,
        manifest_sha256=manifest.sha256,
        replay_digest=digest,
        score=score,
        summary=summary,
    )


def _read_claims(root: Path) -> Export:
    path = root / CLAIMS
    if not path.exists():
        raise BadEvidence(f"{root} holds neither {CLAIMS} nor {MANIFEST}")
    evidence.require_regular(path)
    for entry in sorted(root.iterdir()):
        if entry.name not in (CLAIMS, EVIDENCE) and not evidence.is_litter(entry):
            raise BadEvidence(f"{entry} is no part of an export")
    if (root / EVIDENCE).is_symlink():
        raise BadEvidence(f"{root / EVIDENCE} is a link, which evidence cannot be")
    try:
        return Export.model_validate_json(path.read_bytes())
    except ValidationError:
        raise BadEvidence(f"{path} is damaged, or not in export format 1") from None
