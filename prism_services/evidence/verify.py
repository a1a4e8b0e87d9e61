"""Checks a submission's evidence against everything that the master stored apart from it."""

import hashlib
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from eval_packs.grading.run_metrics import RunMetrics
from harness.corpus import file_sha256
from harness.protocol.layout import CHECKPOINT_INDEX
from harness.protocol.report import CheckpointIndex
from prism_core.audit import AuditReport
from prism_core.errors import PrismError
from prism_core.evidence import EvidenceManifest, ExportedResult
from prism_core.lifecycle import Status
from prism_core.outcome import value_of
from prism_core.rounds import Round
from prism_core.submission import Submission
from prism_resources import evidence
from prism_resources.checkpoints import pruned_at
from prism_resources.deployment import Deployment
from prism_resources.evidence import BadEvidence
from prism_resources.home import Home
from prism_resources.runs import Run
from prism_resources.store import Transaction
from prism_services.audit.verdict import REPORT
from prism_services.evidence.replay import (
    Verification,
    check_probes,
    check_result,
    earned,
    read_harvest,
    replay,
)
from prism_services.foundations.rules import anchor_set
from prism_services.grading.grade import run_corrections
from prism_services.runs import results
from prism_services.runs.exam import exam_of
from prism_services.runs.results import STORE, standing_evidence


@dataclass(frozen=True, kw_only=True)
class EndedRun:
    """What the store says of a submission's latest run."""

    run: Run
    launch_round: Round
    exam_round: Round | None
    metrics: RunMetrics | None
    result: ExportedResult | None
    """None if the run failed."""
    awaits_regrading: bool
    """Whether its pack has been corrected since it was graded."""

    def check_manifest(self, folder: Path, manifest: EvidenceManifest) -> None:
        """Raises BadEvidence unless the evidence has the hash that its first grading recorded."""
        if self.metrics is not None:
            evidence.check_claim(folder, manifest, self.metrics.manifest_sha256, source=STORE)


def ended_run(deployment: Deployment, submission_id: str) -> EndedRun:
    """Reads a submission's latest run. Raises PrismError unless it has failed or been scored."""
    with deployment.store.read() as tx:
        submission, run = tx.submissions.get(submission_id), tx.runs.latest(submission_id)
        if run is None:
            raise PrismError(f"submission {submission_id} has had no run, so it has no evidence")
        metrics = tx.runs.metrics(run.id)
        graded_with = metrics.corrections_id if metrics else None
        return EndedRun(
            run=run,
            launch_round=tx.rounds.get(run.launch_round),
            exam_round=None if run.round is None else tx.rounds.get(run.round),
            metrics=metrics,
            result=stored_result(deployment.home, tx, submission, run, metrics),
            awaits_regrading=graded_with != tx.corrections.in_force(run.pack_digest),
        )


def verify_submission(deployment: Deployment, submission_id: str) -> Verification:
    """Re-hashes and re-grades the evidence. Raises BadEvidence, naming the file at fault."""
    ended = ended_run(deployment, submission_id)
    run, files = ended.run, deployment.home.run_files(ended.run)
    folder = standing_evidence(deployment.home, run, ended.metrics)
    manifest = evidence.check(folder)
    _expect(folder / results.ORDER, hashlib.sha256(run.order_json.encode()).hexdigest(), STORE)
    if run.checkpoint_sha256 is not None:
        _expect(folder / CHECKPOINT_INDEX, run.checkpoint_sha256, STORE)

    digest, score = None, None
    summary = "The run failed, so its evidence was re-hashed only."
    if ended.result is not None:
        replayed = replay(folder, ended.result.corrections, source=STORE)
        check_probes(folder, replayed.harvest.order, ended.launch_round, submission_id)
        _check_exam(deployment, run, folder)
        summary = "Re-hashed and re-graded. The checkpoint, the seeds and the stored result agree."
        if run.checkpoint_sha256 is None:
            summary = "Re-hashed and re-graded. The seeds and the stored result agree. "
            summary += "Its pod sends no checkpoint home."
        elif pruned := _check_checkpoint(files.checkpoint, folder / CHECKPOINT_INDEX):
            summary = (
                "Re-hashed and re-graded. The seeds and the stored result agree. The checkpoint "
                f"was pruned on {pruned:%Y-%m-%d}, so only its index was checked."
            )
        check_result(folder, replayed, submission_id, ended.result, source=STORE)
        digest, score = replayed.basis.digest, ended.result.score
        if folder != files.evidence:
            summary += " The responses are those of its audit."
        if run.audit_id:
            summary += " The run is its verification."
        if ended.awaits_regrading:
            summary += " Its pack has been corrected since: materialise its `run_metrics`."
    # Last, because the checks above can tell which file was edited, and this one cannot.
    ended.check_manifest(folder, manifest)
    if folder != files.evidence:
        claim = AuditReport.model_validate_json((folder / REPORT).read_bytes()).pod_manifest_sha256
        pod_manifest = evidence.check(files.evidence)
        evidence.check_claim(files.evidence, pod_manifest, claim, source=str(folder / REPORT))
    return Verification(
        submission_id=submission_id,
        manifest_sha256=manifest.sha256,
        replay_digest=digest,
        score=score,
        summary=summary,
    )


def _check_exam(deployment: Deployment, run: Run, folder: Path) -> None:
    for name, drawn in zip((results.EXAM, results.KEY), exam_of(deployment, run), strict=True):
        if drawn.model_validate_json((folder / name).read_bytes()) != drawn:
            raise BadEvidence(
                f"{folder / name} is not what the seed of round {run.round} draws "
                f"from pack {run.pack_digest}"
            )


def _check_checkpoint(parked: Path, frozen_index: Path) -> datetime | None:
    """Returns when the checkpoint was pruned, if its index is all that there is to check."""
    index, source = CheckpointIndex.read(frozen_index), f"the frozen {CHECKPOINT_INDEX}"
    _expect(parked / CHECKPOINT_INDEX, file_sha256(frozen_index), "the evidence")
    try:
        for stored in (*index.shards, index.tokenizer_file):
            _expect(parked / stored.name, stored.sha256, source)
    except BadEvidence:
        if not pruned_at(parked):
            raise
    return pruned_at(parked)


def _expect(path: Path, sha256: str, source: str) -> None:
    if not path.is_file():
        raise BadEvidence(f"{path} is missing")
    if file_sha256(path) != sha256:
        raise BadEvidence(f"{path} is not the file that {source} records")


def stored_result(
    home: Home, tx: Transaction, submission: Submission, run: Run, metrics: RunMetrics | None
) -> ExportedResult | None:
    """Returns the result of a submission's latest run. Raises PrismError if it awaits a score."""
    if run.state == "failed":
        return None
    verdict = tx.runs.verdict(submission.id, run.id)
    if not (metrics and verdict and submission.status is Status.TERMINATED):
        raise PrismError(f"submission {submission.id} has no score yet: it is {submission.status}")
    mode, version, anchor_version = tx.scores.scales(submission.id)[submission.id]
    anchors = None if anchor_version is None else anchor_set(tx, anchor_version)
    result = ExportedResult(
        verdict=verdict,
        score=value_of(submission.outcome),
        replay_digest=metrics.replay_digest,
        grader_version=metrics.grader_version,
        scoring_mode=mode,
        scoring_version=version,
        anchor_set=anchors.content.decode() if anchors else None,
        sealed_loss=submission.sealed_loss,
    )
    if (list_id := metrics.corrections_id) is None:
        return result
    regraded = earned(submission.id, metrics.to_json(), result, STORE)
    if result.score not in (None, regraded):
        raise PrismError(
            f"submission {submission.id} was regraded under a corrected key but not yet rescored: "
            f"it now earns {regraded}, and the store has {result.score}. Run `prism rescore`"
        )
    folder = standing_evidence(home, run, metrics)
    evidence.check(folder)
    corrections = run_corrections(tx, run, read_harvest(folder).key, list_id)
    return result.model_copy(update={"corrections": corrections})
