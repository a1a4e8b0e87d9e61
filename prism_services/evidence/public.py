"""Gives anyone what a payout rests on: records, exports, ZIPs, audits and paid checkpoints.

Each function raises a Refusal, with a 4xx status, for whatever may not be shown or does not exist.
"""

import contextlib
import hashlib
import logging
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from zipfile import ZIP_DEFLATED, ZipFile

from harness.protocol.layout import CHECKPOINT_INDEX
from harness.protocol.report import StoredFile
from prism_core.errors import OperatorFault, PrismError, Refusal
from prism_core.evidence import (
    MANIFEST,
    EvidenceFile,
    EvidenceManifest,
    Export,
    ExportedResult,
    Publication,
    PublicAudit,
    RevealedRound,
)
from prism_core.intake import write_zip
from prism_core.signed import EXPORT_CONTEXT, sign_bytes
from prism_core.submission import Json, Submission
from prism_resources import evidence
from prism_resources.checkpoints import BadArtifact, CheckpointPruned, pruned_at, read_index
from prism_resources.deployment import Deployment
from prism_resources.runs import Run
from prism_resources.store import Store, Transaction
from prism_services.evidence.folder import AS_FROZEN, CLAIMS, EVIDENCE, SIGNATURE
from prism_services.evidence.verify import stored_result
from prism_services.grading.grade import run_corrections
from prism_services.reporting.visibility import (
    patch_is_public,
    why_evidence_withheld,
    why_slice_withheld,
    why_unrevealed,
    why_zip_withheld,
)
from prism_services.runs import results
from prism_services.runs.results import standing_evidence

GENERATED = rb'"text"\s*:\s*"(?:[^"\\]++|\\.)*+"'
"""What a model wrote is graded, so it is never edited."""
log = logging.getLogger(__name__)


def signed_record(store: Store, number: int, revision: int | None = None) -> Json:
    """Returns the record of an epoch's sealed revision, or of the one that is named."""
    with store.read() as tx:
        if (epoch := tx.epochs.find(number)) is None:
            raise Refusal("not_found", f"epoch {number} has not been seen here", status=404)
        if not epoch.delivered_revision:
            raise Refusal("not_sealed", f"epoch {number} is not sealed", status=404)
        if revision is not None and revision > epoch.revision:
            raise Refusal("not_found", f"epoch {number} has no revision {revision}", status=404)
        if (found := tx.records.find(number, revision or epoch.delivered_revision)) is None:
            message = f"epoch {number} was sealed by a release that kept no record"
            raise Refusal("no_record", message, status=404)
        record, signature = found
        slices = (each for entry in record["entries"] for each in entry["slices"])
        shown = {
            each["sha256"]
            for each in slices
            if not why_slice_withheld(tx, each["round"], each["pack_digest"])
        }
        measurements = tx.records.parts(shown)
    return {"record": record, "signature": signature.hex(), "measurements": measurements}


def public_zip(store: Store, submission_id: str) -> tuple[bytes, bool]:
    """Returns a submission's ZIP, and whether it is as sent and not packed again."""
    with store.read() as tx:
        row = _public_submission(tx, submission_id)
        _refuse(why_zip_withheld(tx, row, tx.runs.latest(row.id)))
        sent = tx.submissions.archive(row.id)
        return sent or write_zip(tx.submissions.bundle(row.id)), sent is not None


def public_audits(deployment: Deployment, submission_id: str) -> list[PublicAudit]:
    """Returns the verdicts whose runs' rounds are revealed. It refuses if all are still secret."""
    with deployment.store.read() as tx:
        audits, why = _audits(tx, _public_submission(tx, submission_id).id)
    _refuse(None if audits else why)
    cut = _path_cutter(deployment, None)
    return [PublicAudit.model_validate_json(cut(a.model_dump_json().encode())) for a in audits]


def signed_export(deployment: Deployment, submission_id: str, run_id: int | None) -> IO[bytes]:
    """Returns a temporary file with a ZIP of a run's export. By default the run is the latest."""
    home, keypair = deployment.home, deployment.signing_key
    with deployment.store.read() as tx, _unless_damaged("evidence", submission_id):
        row = _public_submission(tx, submission_id)
        run = _run_of(tx, row, run_id)
        _refuse(why_evidence_withheld(tx, run))
        metrics = tx.runs.metrics(run.id)
        folder = standing_evidence(home, run, metrics)
        if metrics is None and not folder.is_dir():
            raise Refusal("no_evidence", f"run {run.id} left no evidence", status=404)
        frozen = evidence.check(folder)
        lists = tx.corrections.of_pack(run.pack_digest) if metrics else []
        key = results.Harvest.read(folder).key if lists else None
        retired = {text.id: text.sha256 for text in tx.sealed.texts() if text.retired_at_ms}
        publication = Publication(
            public_key=keypair.hotkey,
            run_id=run.id,
            payer=run.payer,
            audit_id=run.audit_id,
            is_latest=run == tx.runs.latest(row.id),
            frozen=frozen,
            audits=_audits(tx, row.id)[0],
            corrections={id: run_corrections(tx, run, key, id) for id in lists if key},
            sealed_losses={
                retired[exam.text_id]: exam.losses
                for exam in tx.sealed.exams(submission_id=row.id, run_id=run.id)
                if exam.text_id in retired and exam.losses is not None
            },
        )
        result = _result(deployment, tx, row, run, publication)
        launched = RevealedRound.of(tx.rounds.get(run.launch_round))
        examined = None if run.round is None else RevealedRound.of(tx.rounds.get(run.round))

    cut, served = _path_cutter(deployment, run), []
    with contextlib.ExitStack() as on_failure:
        file = on_failure.enter_context(tempfile.TemporaryFile(dir=home.root))
        with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
            for name in (each.path for each in frozen.files):
                data = (folder / name).read_bytes()
                data = data if name in AS_FROZEN else cut(data)
                sha256 = hashlib.sha256(data).hexdigest()
                served.append(EvidenceFile(path=name, size=len(data), sha256=sha256))
                archive.writestr(f"{EVIDENCE}/{name}", data)
            manifest = EvidenceManifest(files=served)
            archive.writestr(f"{EVIDENCE}/{MANIFEST}", manifest.to_bytes())
            export = Export(
                format=1,
                submission_id=row.id,
                manifest_sha256=manifest.sha256,
                launch_round=launched,
                exam_round=examined,
                result=result,
                publication=publication,
            )
            archive.writestr(CLAIMS, claims := cut(export.model_dump_json(indent=1).encode()))
            archive.writestr(SIGNATURE, sign_bytes(keypair, claims, EXPORT_CONTEXT).hex())
        on_failure.pop_all()
    return file


@dataclass(frozen=True)
class PaidCheckpoint:
    run_id: int
    folder: Path
    files: list[StoredFile]
    """The index first. Its hash names the whole checkpoint."""


def paid_checkpoint(
    deployment: Deployment, submission_id: str, run_id: int | None
) -> PaidCheckpoint:
    """Returns the checkpoint of a run that a leaf has paid for. By default it is the last such."""
    with deployment.store.read() as tx:
        row = _public_submission(tx, submission_id)
        runs = tx.runs.of(row.id) if run_id is None else [_run_of(tx, row, run_id)]
        if (run := next((r for r in reversed(runs) if tx.records.was_paid(r.id)), None)) is None:
            raise Refusal("not_paid", "only a paid run's checkpoint is public", status=403)
        _refuse(why_unrevealed(tx, run))
    folder = deployment.home.run_files(run).checkpoint
    if when := pruned_at(folder):
        raise CheckpointPruned(when)
    if run.checkpoint_sha256 is None:
        raise Refusal("not_found", "this run's pod sent no checkpoint home", status=404)
    with _unless_damaged("checkpoint", submission_id):
        index, size = read_index(folder), (folder / CHECKPOINT_INDEX).stat().st_size
        own = StoredFile(name=CHECKPOINT_INDEX, bytes=size, sha256=run.checkpoint_sha256)
        files = [own, *index.shards, index.tokenizer_file]
        for each in files:
            if (folder / each.name).stat().st_size != each.bytes:
                raise BadArtifact(f"{each.name} does not have the size in its index")
    return PaidCheckpoint(run.id, folder, files)


def _public_submission(tx: Transaction, submission_id: str) -> Submission:
    """A run's logs and traces can quote its patch, so nothing is public before that is."""
    if not patch_is_public(row := tx.submissions.get(submission_id)):
        message = f"this submission is {row.status}, so its patch and its runs are not public"
        raise Refusal("patch_not_public", message, status=403)
    return row


def _refuse(why: str | None) -> None:
    if why:
        raise Refusal("withheld", why, status=403)


def _run_of(tx: Transaction, row: Submission, run_id: int | None) -> Run:
    named = (run for run in tx.runs.of(row.id) if run.id == run_id)
    if (run := tx.runs.latest(row.id) if run_id is None else next(named, None)) is None:
        which = "had no run" if run_id is None else f"no run {run_id}"
        raise Refusal("not_found", f"this submission has {which}", status=404)
    return run


@contextlib.contextmanager
def _unless_damaged(what: str, submission_id: str) -> Iterator[None]:
    """Answers damage with a 409, as three answers of 5xx would take the API off the gateway."""
    try:
        yield
    except (OperatorFault, BadArtifact, OSError) as error:
        log.error("the %s of %s cannot be served: %s", what, submission_id, error)
        message = f"the operator's copy of this {what} is missing or damaged"
        raise Refusal("damaged", message, status=409) from None


def _result(
    deployment: Deployment, tx: Transaction, row: Submission, run: Run, publication: Publication
) -> ExportedResult | None:
    """Returns the run's result. It has no score if a later run or a regrading has overtaken it."""
    metrics, verdict = tx.runs.metrics(run.id), tx.runs.verdict(row.id, run.id)
    if run.state != "harvested" or metrics is None or verdict is None:
        return None
    if publication.is_latest:
        with contextlib.suppress(PrismError):
            return stored_result(deployment.home, tx, row, run, metrics)
    return ExportedResult(
        verdict=verdict,
        score=None,
        replay_digest=metrics.replay_digest,
        grader_version=metrics.grader_version,
        corrections=publication.corrections.get(metrics.corrections_id or 0, []),
    )


def _audits(tx: Transaction, submission_id: str) -> tuple[list[PublicAudit], str | None]:
    """Returns the audits' verdicts that are public, and why another is not, if one is not."""
    shown, withheld = [], None
    for audit in tx.audits.of(submission_id):
        if (outcome := audit.outcome) is None:
            continue
        verification = tx.runs.of_audit(audit.id)
        runs = filter(None, (tx.runs.get(audit.run_id), verification))
        if why := next(filter(None, (why_unrevealed(tx, run) for run in runs)), None):
            withheld = why
            continue
        shown.append(
            PublicAudit(
                audit_id=audit.id,
                claim_run_id=audit.run_id,
                verification_run_id=verification.id if verification else None,
                passed=audit.state == "passed",
                score_before=outcome.score_before,
                score=outcome.score,
                report=outcome.report,
            )
        )
    return shown, withheld


def _path_cutter(deployment: Deployment, run: Run | None) -> Callable[[bytes], bytes]:
    """Returns a function that replaces the master's folders, which orders, traces and logs name."""
    home, settings = deployment.home, deployment.settings
    folders = [home.root, home.checkpoints, settings.automodel_pin_dir, Path(__file__).parents[2]]
    folders += [Path(sys.prefix), Path(sys.base_prefix)]
    with contextlib.suppress(ValueError):  # a run that was never given an order has no corpus
        folders += [Path(run.subject.corpus.path).parent] if run else []
    names = {str(folder) for folder in folders if folder and folder.is_absolute()}
    places = sorted(
        (n.encode() for n in names - {"/", "/usr", "/usr/local"}), key=len, reverse=True
    )
    pattern = re.compile(rb"(%s)|(?:%s)(?![\w-])" % (GENERATED, b"|".join(map(re.escape, places))))

    def cut(data: bytes) -> bytes:
        if not any(place in data for place in places):
            return data
        return pattern.sub(lambda found: found[1] or b"/master", data)

    return cut
