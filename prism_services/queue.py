"""Where a submission stands in the line for a pod."""

from prism_core.lifecycle import Status
from prism_core.submission import Submission
from prism_resources.store import Transaction

IN_LINE = (Status.QUEUED, Status.SIMILARITY, Status.LLM_REVIEW)


def place_of(tx: Transaction, submission: Submission) -> int | None:
    """From 1, oldest first, as the scheduler takes them. None once it has left the line."""
    if submission.status not in IN_LINE or submission.cancel_asked_at_ms:
        return None
    return 1 + tx.submissions.count_before(submission, IN_LINE)
