"""Which step each unfinished submission is ready for. The sensors ask; the store knows.

Where a submission stands in the line for a pod.
"""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from prism_core.lifecycle import OPERATOR, Status
from prism_core.submission import Submission
from prism_resources.clock import now_ms
from prism_resources.platform import Platform
from prism_resources.store import Transaction
from prism_services.runs.concurrency import run_concurrently
from prism_services.runs.launch import free_pods, no_pod_free
from prism_services.runs.pods import end_run, watch
from prism_services.runs.steps import fail, step

Step = Literal["start", "stage_exam", "finish"]
BEFORE_POD = (Status.QUEUED, Status.SIMILARITY, Status.LLM_REVIEW, Status.PROVISIONING)
WATCH_WAIT_S = 2


@dataclass(frozen=True)
class Due:
    step: Step
    submission: Submission


def due_to_start(platform: Platform) -> list[Due]:
    """Oldest first: the unscreened, those whose machine is up, and one for each free pod."""
    due = []
    with platform.store.write() as tx:
        free = free_pods(platform, tx)
        for submission in reversed(tx.submissions.newest(statuses=BEFORE_POD)):
            run = tx.runs.latest(submission.id)
            if submission.cancel_asked_at_ms:
                continue
            if run is not None and run.released_at_ms is None and run.state != "harvested":
                due += [Due("start", submission)] if run.seen else []
                continue
            needs_pod = run is None or run.state == "failed"
            screened = tx.runs.verdict(submission.id, None) is not None
            if submission.status is Status.QUEUED and screened and needs_pod and free <= 0:
                tx.submissions.wait(submission.id, no_pod_free(platform))
            else:
                if not screened and submission.waiting_for is None:
                    tx.submissions.wait(submission.id, "its turn to be screened")
                due.append(Due("start", submission))
                free -= needs_pod
    return due


def poll_pods(platform: Platform) -> list[Due]:
    """Look after every pod, and list the submissions that can move on from one."""
    with platform.store.read() as tx:
        ids = {run.submission_id for run in tx.runs.unreleased() if run.not_before_ms <= now_ms()}
        ids |= set(tx.submissions.cancelling())
    run_concurrently((partial(watch, platform, each) for each in ids), wait_s=WATCH_WAIT_S)
    with platform.store.read() as tx:
        due = [Due("finish", each) for each in tx.submissions.newest(statuses=[Status.SCORING])]
        for submission in tx.submissions.newest(statuses=[Status.RUNNING]):
            run = tx.runs.latest(submission.id)
            if run is not None and run.seen and not submission.cancel_asked_at_ms:
                has_trained = (run.state, run.seen) == ("training", "done")
                due.append(Due("stage_exam" if has_trained else "finish", submission))
    return due


def give_up(platform: Platform, due: Due) -> None:
    """A step keeps failing on our side. End the submission, with its slot open."""
    with step(platform, due.submission.id) as (submission, run):
        if submission.status.is_final or submission.attempt != due.submission.attempt:
            return
        cause = submission.waiting_for or "the operator has the logs"
        message = f"step `{due.step}` kept failing: {cause}"
        if run is not None and not run.has_ended:
            end_run(platform, submission, run, OPERATOR, message, retry=False)
        else:
            with platform.store.write() as tx:
                fail(tx, submission, OPERATOR, message, retry=False)


IN_LINE = (Status.QUEUED, Status.SIMILARITY, Status.LLM_REVIEW)


def place_of(tx: Transaction, submission: Submission) -> int | None:
    """From 1, oldest first, as the scheduler takes them. None once it has left the line."""
    if submission.status not in IN_LINE or submission.cancel_asked_at_ms:
        return None
    return 1 + tx.submissions.count_before(submission, IN_LINE)
