"""Which step each unfinished submission is ready for. The sensors ask; the store knows."""

from dataclasses import dataclass
from typing import Literal

from prism_core.lifecycle import OPERATOR, Status
from prism_core.submission import Submission
from prism_resources.platform import Platform
from prism_services.harvest import phase_of
from prism_services.launch import no_pod_free
from prism_services.steps import fail, release_finished_pods, step

Step = Literal["start", "stage_exam", "finish"]
BEFORE_POD = (Status.QUEUED, Status.SIMILARITY, Status.LLM_REVIEW, Status.PROVISIONING)


@dataclass(frozen=True)
class Due:
    step: Step
    submission: Submission


def due_to_start(platform: Platform) -> list[Due]:
    """Oldest first: all that are unscreened, and as many of the rest as there are free pods."""
    due = []
    with platform.store.write() as tx:
        free = platform.settings.max_pods - len(tx.runs.unreleased())
        for submission in reversed(tx.submissions.newest(statuses=BEFORE_POD)):
            run = tx.runs.latest(submission.id)
            needs_pod = run is None or run.state == "failed"
            screened = tx.runs.verdict(submission.id, None) is not None
            if submission.status is Status.QUEUED and screened and needs_pod and free <= 0:
                tx.submissions.wait(submission.id, no_pod_free(platform))
            else:
                due.append(Due("start", submission))
                free -= needs_pod
    return due


def poll_pods(platform: Platform) -> list[Due]:
    """Note what each running pod is doing, and list the submissions that can move on."""
    release_finished_pods(platform)
    with platform.store.read() as tx:
        due = [Due("finish", each) for each in tx.submissions.newest(statuses=[Status.SCORING])]
        running = [
            (each, tx.runs.latest(each.id))
            for each in tx.submissions.newest(statuses=[Status.RUNNING])
        ]
    for submission, run in running:
        assert run is not None
        pod = platform.compute.poll(run.pod_id, phase_of(run))
        if pod.state == "running":
            with platform.store.write() as tx:
                if tx.submissions.get(submission.id).status is Status.RUNNING:
                    tx.submissions.wait(submission.id, f"its pod: {pod.detail}")
        elif pod.state == "done" and run.state == "training":
            due.append(Due("stage_exam", submission))
        else:
            due.append(Due("finish", submission))
    return due


def give_up(platform: Platform, due: Due) -> None:
    """A step keeps failing on our side. End the submission, with its slot open."""
    with step(platform, due.submission.id) as (submission, run), platform.store.write() as tx:
        if submission.status.is_final or submission.attempt != due.submission.attempt:
            return
        if run is not None and run.state != "harvested":
            tx.runs.update(run.id, state="failed")
        cause = submission.waiting_for or "the operator has the logs"
        fail(tx, submission, OPERATOR, f"step `{due.step}` kept failing: {cause}", retry=False)
    release_finished_pods(platform)
