"""The sensors that move submissions on, and the jobs that rent, release, cancel and give up.

A sensor asks `schedule` which step is due and requests the job for it. It polls pods and notes why
a submission waits, but everything that rents, releases or fails happens in a run.
"""

import itertools
import time
from collections.abc import Callable, Sequence

import dagster as dg

from prism_assets import partitions
from prism_assets.attempts import Attempts, sensor, sensor_result, whose_turn
from prism_assets.defs import submissions
from prism_assets.defs.upkeep import prune
from prism_assets.resources import AuditComputeParam, ComputeParam, DeploymentParam
from prism_core.lifecycle import MAX_AUTO_RETRIES, Status
from prism_resources.compute.backends import Backends
from prism_resources.deployment import Deployment
from prism_resources.settings import Settings
from prism_services.runs import pods, schedule
from prism_services.runs.reconcile import reconcile
from prism_services.runs.schedule import Due

MAX_UNDER_WAY = 24
"""How many runs one sensor keeps queued or started. Dagster reads its whole queue each second."""
LONGEST_WAIT_S = 7 * 86_400
"""How long a submission that holds no pod waits for a fault of ours to be mended."""
RECONCILE_PERIOD_S = 300
"""Providers limit how often an account may call them."""
PRUNE_PERIOD_S = 24 * 3600

POD_TAGS = {"prism/step": "pod", "dagster/priority": 2}


def _pod_job(name: str, service: Callable[[Deployment, Backends, str], None]) -> dg.JobDefinition:
    """Returns a job that calls one service on a submission, and is described by its docstring."""

    @dg.op(name=service.__name__)
    def call(
        context: dg.OpExecutionContext, deployment: DeploymentParam, compute: ComputeParam
    ) -> None:
        service(deployment, compute, context.partition_key)

    @dg.job(
        name=name, description=service.__doc__, partitions_def=partitions.submissions, tags=POD_TAGS
    )
    def job() -> None:
        call()

    return job


POD_JOBS = {
    "rent": _pod_job("rent_pod", pods.rent_again),
    "release": _pod_job("release_pod", pods.release_again),
    "cancel": _pod_job("cancel_submission", pods.cancel_run),
}


class FailingStep(dg.Config):
    attempt: int
    """The submission's attempt. If it has been queued again since, nothing happens."""
    failing_step: str


@dg.op
def fail(
    context: dg.OpExecutionContext,
    config: FailingStep,
    deployment: DeploymentParam,
    compute: ComputeParam,
) -> None:
    schedule.give_up(deployment, compute, context.partition_key, **config.model_dump())


@dg.job(partitions_def=partitions.submissions, tags=POD_TAGS)
def give_up() -> None:
    """Fail a submission whose step keeps failing on the operator's side. Its slot stays open."""
    fail()


JOB_NAMES = {step: job.name for step, job in (submissions.JOBS | POD_JOBS).items()}
UPKEEP_JOBS = [*POD_JOBS.values(), give_up]


@sensor(jobs=[submissions.JOBS["start"], give_up], minimum_interval_seconds=1)
def intake(context: dg.SensorEvaluationContext, deployment: DeploymentParam) -> dg.SensorResult:
    """Starts accepted submissions, oldest first, as pods come free."""
    work = schedule.due_to_start(deployment)
    return _request(context, deployment, work, duty="queue", idle="No submission can start.")


@sensor(
    jobs=[submissions.JOBS["stage_exam"], submissions.JOBS["finish"], *UPKEEP_JOBS],
    minimum_interval_seconds=1,
)
def running_pods(
    context: dg.SensorEvaluationContext, deployment: DeploymentParam, compute: ComputeParam
) -> dg.SensorResult:
    """Polls each pod, and requests what is next: its exam, its harvest or its release."""
    work = schedule.poll_pods(deployment, compute)
    return _request(context, deployment, work, duty="scoring", idle="No pod has ended a phase.")


def _request(
    context: dg.SensorEvaluationContext,
    deployment: Deployment,
    work: Sequence[Due],
    *,
    duty: str,
    idle: str,
) -> dg.SensorResult:
    so_far = Attempts.of_each(context.instance, [_work_name(due) for due in work])
    pairs = list(zip(work, so_far, strict=True))
    stalled = {
        attempts.work: attempts
        for due, attempts in pairs
        if attempts.failures > MAX_AUTO_RETRIES and not due.holds_a_pod
    }
    if not stalled:
        deployment.duties.done(duty)
    turn = whose_turn([*stalled.values()])
    requests = (
        _next_request(context, deployment.settings, due, attempts)
        for due, attempts in pairs
        if attempts is turn or attempts.work not in stalled
    )
    room = MAX_UNDER_WAY - sum(attempts.is_under_way for attempts in so_far)
    first = itertools.islice(filter(None, requests), max(room, 0))
    return sensor_result(first, idle=idle, adding_to=partitions.submissions)


def _work_name(due: Due) -> str:
    """A provider is asked many times, and each time is a piece of work of its own."""
    name = f"{due.submission.id}/{due.submission.attempt}/{due.step}"
    asks_provider = due.step in ("rent", "release")
    return f"{name}/{due.run.not_before_ms}" if due.run and asks_provider else name


def _next_request(
    context: dg.SensorEvaluationContext, settings: Settings, due: Due, attempts: Attempts
) -> dg.RunRequest | None:
    row = due.submission
    # A pod costs its payer money, which is worth spending only to save hours of training.
    with_a_pod_s = settings.pod_silence_s if row.status is Status.RUNNING else 0
    patience_s = with_a_pod_s if due.holds_a_pod else LONGEST_WAIT_S
    is_hopeless = attempts.failures > MAX_AUTO_RETRIES and attempts.failing_for_s >= patience_s
    if is_hopeless and due.step not in ("release", "cancel"):
        failing = FailingStep(attempt=row.attempt, failing_step=due.step)
        giving_up = Attempts.of(context.instance, f"{attempts.work}/give_up")
        return giving_up.next_request(give_up.name, row.id, fail=failing)
    return attempts.next_request(JOB_NAMES[due.step], row.id)


@dg.op(pool="reconcile")
def delete_strays(
    deployment: DeploymentParam, compute: ComputeParam, audit_compute: AuditComputeParam
) -> None:
    reconcile(deployment, compute, audit_compute)


@dg.job
def reconcile_pods() -> None:
    """Delete the pods that no run needs, and renew or delete payers' keys."""
    delete_strays()


@sensor(jobs=[reconcile_pods, prune], minimum_interval_seconds=RECONCILE_PERIOD_S)
def reconciler(context: dg.SensorEvaluationContext, deployment: DeploymentParam) -> dg.SensorResult:
    """Requests `reconcile_pods` every five minutes, and `prune` once a day."""
    attempts = Attempts.of(context.instance, f"reconcile/{time.time() // RECONCILE_PERIOD_S:.0f}")
    pruning = Attempts.of(context.instance, f"prune/{time.time() // PRUNE_PERIOD_S:.0f}")
    daily = None if pruning.succeeded else pruning.next_request(prune.name)
    return sensor_result([attempts.next_request(reconcile_pods.name), daily])


defs = dg.Definitions(
    jobs=[*UPKEEP_JOBS, reconcile_pods], sensors=[intake, running_pods, reconciler]
)
