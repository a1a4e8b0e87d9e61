"""Takes in Zone B reports, which are a miner's own figures for a run and are never scored."""

from typing import Literal

from prism_core import zone_b
from prism_core.errors import Refusal
from prism_core.lifecycle import TRIES_WINDOW_DAYS
from prism_core.record import Record
from prism_core.submission import Submission
from prism_resources.clock import now_ms
from prism_resources.store import Store, Transaction
from prism_resources.store.zone_b import StoredReport
from prism_services.intake.slots import TRIES_WINDOW_MS


class ReportChain(Record):
    """What the miner says of their own run, oldest first. None of it is scored."""

    zone: Literal["b"] = "b"
    provenance: Literal["participant-reported"] = "participant-reported"
    reports: list[StoredReport]


class ReportReceipt(Record):
    submission_id: str
    seq: int
    prev_hash: str
    report_hash: str
    verdict: zone_b.Verdict
    reasons: list[zone_b.Reason]


def known_submission(tx: Transaction, submission_id: str) -> Submission:
    if (found := tx.submissions.find(submission_id)) is None:
        message = f"no submission has the id {submission_id!r}"
        raise Refusal("unknown_submission", message, status=404)
    return found


def take_report(
    store: Store, submission_id: str, body: bytes, *, signer: str | None
) -> ReportReceipt:
    """Appends a report to its chain. `signer` is None if it is unsigned. Raises Refusal."""
    with store.read() as tx:
        submission = known_submission(tx, submission_id)
    hotkey = submission.miner_hotkey
    if signer not in (None, hotkey):
        message = f"only hotkey {hotkey} reports on this submission, but {signer} signed"
        raise Refusal("hotkey_mismatch", message, status=403)
    report = zone_b.read_report(body)
    metrics = report.envelope.metrics
    digests = [each.sha256 for each in metrics.values() if isinstance(each, zone_b.Series)]

    with store.write() as tx:
        hashes = tx.zone_b.hashes(submission_id)
        recent = tx.slots.tries(submission.owner, "report", since_ms=now_ms() - TRIES_WINDOW_MS)
        if max(len(hashes), len(recent)) >= zone_b.MAX_REPORTS:
            message = (
                f"a submission takes {zone_b.MAX_REPORTS} reports at most, and a coldkey may send "
                f"as many in {TRIES_WINDOW_DAYS} days"
            )
            raise Refusal("too_many_reports", message, status=409)
        tx.slots.note_try(submission.owner, "report")
        context = zone_b.Context(
            prev_hash=hashes[-1] if hashes else submission_id,
            observed=_observed(tx, submission_id),
            cohorts=tx.zone_b.cohorts(metrics, but=submission_id),
            series_owners=tx.zone_b.series_owners(digests, but=submission_id),
        )
        reasons = zone_b.reasons_against(report, context)
        stored = StoredReport(
            seq=len(hashes),
            schema_version=report.envelope.schema_version,
            prev_hash=context.prev_hash,  # ours, so that a wrong claim does not break the chain
            report_hash=zone_b.report_hash(
                submission_id, len(hashes), context.prev_hash, report.envelope
            ),
            verdict=zone_b.verdict_of(reasons),
            verdict_reasons=reasons,
            payload=report.envelope,
            created_at=now_ms(),
        )
        tx.zone_b.append(submission_id, stored)
    return ReportReceipt(
        submission_id=submission_id,
        seq=stored.seq,
        prev_hash=stored.prev_hash,
        report_hash=stored.report_hash,
        verdict=stored.verdict,
        reasons=reasons,
    )


def _observed(tx: Transaction, submission_id: str) -> zone_b.Observed | None:
    run = tx.runs.latest(submission_id)
    metrics = tx.runs.metrics(run.id) if run else None
    if run is None or metrics is None:
        return None
    return zone_b.Observed(
        tokens_seen=metrics.tokens_seen,
        wall_s=metrics.wall_clock_seconds,
        bits_per_token=metrics.bits_per_token,
        n_params=metrics.n_params,
        gpu_type=metrics.gpu_type,
        gpu_count=run.rental.gpu_count if run.rental else 1,
    )
