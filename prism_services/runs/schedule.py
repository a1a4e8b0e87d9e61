"""Says what is next for each submission, from the store alone. The sensors request that step."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from prism_core.lifecycle import OPERATOR, Status
from prism_core.submission import Submission
from prism_core.wording import describe_wait
from prism_resources.clock import now_ms
from prism_resources.compute.backends import Backends
from prism_resources.deployment import Deployment
from prism_resources.runs import Run
from prism_resources.store import Transaction
from prism_services.runs.concurrency import run_concurrently
from prism_services.runs.launch import free_pods, no_pod_free
from prism_services.runs.pods import end_run, watch
from prism_services.runs.steps import fail, is_busy, step

Step = Literal["start", "rent", "stage_exam", "finish", "release", "cancel"]
WATCH_WAIT_S = 2
"""How long a sensor's tick waits for its polls. A slower pod is noted when it answers."""
BEFORE_POD = (Status.QUEUED, Status.SIMILARITY, Status.LLM_REVIEW, Status.PROVISIONING)
IN_LINE = (Status.QUEUED, Status.SIMILARITY, Status.LLM_REVIEW)


@dataclass(frozen=True)
class Due:
    step: Step
    submission: Submission
    run: Run | None

    @property
    def holds_a_pod(self) -> bool:
        return self.run is not None and self.run.released_at_ms is None


def next_step(submission: Submission, run: Run | None) -> Step | None:
    """Returns what is next for a submission and its latest run, or None if it can only wait.

    `start` screens the submission, rents a pod and starts training, as far as it gets.
    """
    status = submission.status
    if submission.cancel_asked_at_ms and not status.is_final:
        return "cancel"
    held = run if run and run.released_at_ms is None else None
    if held and now_ms() >= held.not_before_ms and not held.has_pod_to_poll:
        return "release" if held.has_ended else "rent"
    if status is Status.SCORING:
        return "finish"
    if status in BEFORE_POD and (held is None or held.state == "harvested"):
        return "start"
    if held is None or held.phase_result is None:
        return None
    if status is not Status.RUNNING:
        return "start"
    return "stage_exam" if (held.state, held.phase_result) == ("training", "done") else "finish"


def due_to_start(deployment: Deployment) -> list[Due]:
    """Lists the submissions that can `start`, oldest first, and shows the others why they wait."""
    startable = []
    with deployment.store.write() as tx:
        free = free_pods(deployment.settings, tx)
        for due in _due(tx, reversed(tx.submissions.newest(statuses=BEFORE_POD))):
            if due.step != "start":
                continue
            row, needs_pod = due.submission, due.run is None or due.run.state == "failed"
            is_screened = tx.runs.verdict(row.id, None) is not None
            if row.status is Status.QUEUED and is_screened and needs_pod and free <= 0:
                tx.submissions.wait(row.id, no_pod_free(deployment.settings))
                continue
            if not is_screened and row.waiting_for is None:
                tx.submissions.wait(row.id, "Waiting for its turn to be screened.")
            startable.append(due)
            free -= needs_pod
    return startable


def poll_pods(deployment: Deployment, backends: Backends) -> list[Due]:
    """Polls every pod, and lists each step other than `start` that is due."""
    poll_ms = round(1000 * deployment.settings.pod_poll_s)
    with deployment.store.read() as tx:
        on_pods = [run for run in tx.runs.unreleased() if run.has_pod_to_poll]
    # A pause that is longer than a poll's was set before the clock was stepped back.
    to_poll = [run for run in on_pods if not 0 < run.not_before_ms - now_ms() <= poll_ms]
    polls = (partial(watch, deployment, backends, run.submission_id) for run in to_poll)
    run_concurrently(polls, wait_s=WATCH_WAIT_S)
    with deployment.store.read() as tx:
        ids = {run.submission_id for run in tx.runs.unreleased()} | {*tx.submissions.cancelling()}
        ids |= {row.id for row in tx.submissions.newest(statuses=[Status.SCORING])}
        rows = map(tx.submissions.get, sorted(ids))
        found = [due for due in _due(tx, rows) if due.step != "start"]
    # A step that is at work rents and releases by itself.
    return [
        due
        for due in found
        if due.step not in ("rent", "release") or not is_busy(deployment.home, due.submission.id)
    ]


def _due(tx: Transaction, submissions: Iterable[Submission]) -> Iterator[Due]:
    for submission in submissions:
        run = tx.runs.latest(submission.id)
        if (due := next_step(submission, run)) is not None:
            yield Due(due, submission, run)


def give_up(
    deployment: Deployment,
    backends: Backends,
    submission_id: str,
    *,
    attempt: int,
    failing_step: str,
) -> None:
    """Fails a submission, with its slot open, because one of its steps keeps failing."""
    with step(deployment, submission_id) as (submission, run):
        if submission.status.is_final or submission.attempt != attempt:
            return
        message = f"step `{failing_step}` kept failing, and the operator has its logs."
        if submission.waiting_for:
            message += f" Last status: {describe_wait(submission.waiting_for)}"
        if run is not None and not run.has_ended:
            end_run(deployment, backends, submission, run, OPERATOR, message, retry=False)
        else:
            with deployment.store.write() as tx:
                fail(tx, submission, OPERATOR, message, retry=False)


def place_of(tx: Transaction, submission: Submission) -> int | None:
    """Returns a submission's place in the queue, from 1, or None once it has left the queue."""
    if submission.status not in IN_LINE or submission.cancel_asked_at_ms:
        return None
    return 1 + tx.submissions.count_before(submission, IN_LINE)
