"""What becomes of a submission whose run failed, and what its miner is told."""

from pathlib import Path

from harness.protocol.report import Failure
from prism_core.lifecycle import IN_EXAM, INSTALL_DEPS, TRAIN_SCRIPT
from prism_core.submission import Submission
from prism_resources.store import Transaction
from prism_services.faults import FAULTS, SIZE_BREACHES, log_tail
from prism_services.run_files import EXAM_LOG, TRAIN_LOG
from prism_services.steps import fail, reject

REASON_CHARS, MESSAGE_CHARS = 64, 4000


def settle_failure(
    tx: Transaction, submission: Submission, failure: Failure, evidence: Path
) -> None:
    summary = f"{failure.reason[:REASON_CHARS]} at stage {failure.stage}"
    told = f"{summary}: {failure.message[:MESSAGE_CHARS]}".replace("\0", "")
    if failure.reason in SIZE_BREACHES:
        detail = {
            "gate": "parameter_cap",
            "cap_exceeded": True,
            "floor_missed": failure.reason == "floor_missed",
            "n_params": failure.n_params,
        }
        tx.submissions.update(submission.id, n_params=failure.n_params)
        reject(tx, submission, detail, f"CAP_EXCEEDED: {told}")
        return
    fault = FAULTS[failure.stage]
    if fault is IN_EXAM:  # whatever that jail wrote could quote the exam
        message = f"{summary}; what a model says during its exam is not shown"
    else:
        message = told
    # The exam's log is shown only for a failure that came before the first question.
    name = EXAM_LOG if (evidence / EXAM_LOG).exists() else TRAIN_LOG
    if fault in (INSTALL_DEPS, TRAIN_SCRIPT) and (log := log_tail(evidence / name)):
        message += f"\n\nThe end of the log:\n{log}"
    fail(tx, submission, fault, message)
