"""Checks an export, or a run's bare evidence, with nothing else at hand."""

import re
from pathlib import Path

from pydantic import ValidationError

from eval_packs.exam.drawing import is_drawn_with
from harness.protocol.layout import CHECKPOINT_INDEX
from prism_core.evidence import MANIFEST, Export
from prism_core.signed import EXPORT_CONTEXT, is_signed_by
from prism_resources import evidence
from prism_resources.evidence import BadEvidence
from prism_services.evidence.replay import (
    DOCUMENTS,
    Verification,
    check_probes,
    check_result,
    replay,
)
from prism_services.runs import results

CLAIMS, SIGNATURE, EVIDENCE = "export.json", "export.sig", "evidence"
AS_FROZEN = (results.EXAM, results.KEY, CHECKPOINT_INDEX)
"""These name none of the master's paths, so the API serves them byte for byte."""


def verify_folder(folder: Path) -> Verification:
    """Check an export, or the bare evidence of a run. Raises BadEvidence, naming the file."""
    return _verify_bare(folder) if (folder / MANIFEST).exists() else _verify_export(folder)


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
    claims, source, folder = read_claims(root), str(root / CLAIMS), root / EVIDENCE
    signer = signer_of(root, claims)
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
    if signer is not None:
        summary += f" It is signed by {signer}: compare that with the operator's public key."
    return Verification(
        submission_id=claims.submission_id,
        manifest_sha256=manifest.sha256,
        replay_digest=digest,
        score=score,
        summary=summary,
    )


def signer_of(root: Path, claims: Export) -> str | None:
    """Returns the key that signed an export from the API. Raises BadEvidence if it did not."""
    path = root / SIGNATURE
    if claims.publication is None:
        return None
    if not path.exists():
        raise BadEvidence(f"{path} is missing")
    evidence.require_regular(path)
    key, text = claims.publication.public_key, path.read_bytes().strip()
    signature = bytes.fromhex(text.decode()) if re.fullmatch(b"[0-9a-f]{128}", text) else b""
    if not is_signed_by(key, (root / CLAIMS).read_bytes(), signature, EXPORT_CONTEXT):
        raise BadEvidence(f"{path} is not a signature on {CLAIMS} by the key that it names")
    return key


def read_claims(root: Path) -> Export:
    path = root / CLAIMS
    if not path.exists():
        raise BadEvidence(f"{root} holds neither {CLAIMS} nor {MANIFEST}")
    evidence.require_regular(path)
    for entry in sorted(root.iterdir()):
        if entry.name not in (CLAIMS, SIGNATURE, EVIDENCE) and not evidence.is_litter(entry):
            raise BadEvidence(f"{entry} is no part of an export")
    if (root / EVIDENCE).is_symlink():
        raise BadEvidence(f"{root / EVIDENCE} is a link, which evidence cannot be")
    try:
        return Export.model_validate_json(path.read_bytes())
    except ValidationError:
        raise BadEvidence(f"{path} is damaged, or not in export format 1") from None
