"""Examines the champion again on each new slice, under the `sig` emission mode.

The paired test compares two models only on the same items, so a challenger from a later round needs
the champion's answers to that round's questions. Nothing is trained: the champion's parked
checkpoint takes G1 and G2 on the audit compute.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from eval_packs import Key, draw_exam, grade
from eval_packs.grading.metrics import Metric
from harness.protocol.exam import Exam, Responses
from prism_core.emission import awaiting_rerun
from prism_core.emission.crown import judge_rerun, rerun_draw
from prism_core.lifecycle import MAX_AUTO_RETRIES
from prism_core.scoring.ceiling import TaskResult, standard_error
from prism_resources.checkpoints import CheckpointPruned
from prism_resources.compute import Compute
from prism_resources.deployment import Deployment
from prism_resources.settings import Settings
from prism_resources.store import Transaction
from prism_resources.store.audits import AttemptFault, Rerun
from prism_services.audit import jobs
from prism_services.audit.sealed_loss import make_claim
from prism_services.emission.contenders import contenders_of, slice_id
from prism_services.foundations.packs import kept_pack
from prism_services.grading.measurements import causality_findings
from prism_services.runs.checkpoints import staged_checkpoint
from prism_services.runs.driver import Pod, may_try_again


class Wanted(NamedTuple):
    submission_id: str
    round: int
    pack_digest: str


def due_rerun(deployment: Deployment, audit_compute: Compute) -> str | None:
    """Returns a name for the step that `advance_rerun` would take now, if there is one."""
    with deployment.store.read() as tx:
        rerun = tx.reruns.unfinished()
        if rerun is None:
            wanted = _wanted(deployment.settings, tx)
            return wanted and f"{wanted.submission_id}/{len(tx.reruns.of(wanted.submission_id))}"
    pod = Pod(audit_compute, rerun.pod_id, deployment.settings)
    if jobs.is_at_work(deployment.store, pod, rerun, "exam"):
        return None
    return f"{rerun.pod_id}/{rerun.state}"


def advance_rerun(deployment: Deployment, audit_compute: Compute) -> Rerun | None:
    """Start the re-run that is due, or harvest the one that has ended. It never waits for a pod."""
    with deployment.home.lock("rerun"):
        with deployment.store.write() as tx:
            rerun = tx.reruns.unfinished()
            if rerun is None and (wanted := _wanted(deployment.settings, tx)):
                rerun = tx.reruns.open(*wanted)
        if rerun is None:
            return None
        pod = Pod(audit_compute, rerun.pod_id, deployment.settings)
        try:
            rerun = _take_step(deployment, pod, rerun)
        except Exception as error:  # noqa: BLE001
            # Whatever broke, the attempt must end, or it would hold the audit compute for good.
            rerun = _failed(deployment, rerun, jobs.fault_of(error))
            if isinstance(error, CheckpointPruned):
                with deployment.store.write() as tx:
                    make_claim(deployment.settings, tx, rerun.submission_id)
        if rerun.ended_at_ms is not None:
            pod.release_or_leave()
        return rerun


def _wanted(settings: Settings, tx: Transaction) -> Wanted | None:
    if settings.emission_mode != "sig" or not jobs.audit_compute_is_free(settings, tx):
        return None
    owed = tx.stamps.remembered(("re-runs", settings.pay_rules), lambda: _owed(settings, tx))
    return next((each for each in owed if _is_due(_attempts(tx, each))), None)


def _owed(settings: Settings, tx: Transaction) -> list[Wanted]:
    epoch = tx.epochs.newest_with_leaves()
    standing = epoch.standing if epoch else None
    if epoch is None or standing is None or standing.champion is None:
        return []
    uids = epoch.metagraph.uids
    rows = [row for row in contenders_of(settings, tx, epoch.number) if row.hotkey in uids]
    crowned = (row for row in rows if row.submission_id == standing.champion_submission)
    if (champion := next(crowned, None)) is None:
        return []

    slices, awaited = [], awaiting_rerun(rows, standing, settings.loss_margin)
    for run in (tx.runs.latest(row.submission_id) for row in rows if awaited):
        drawn = (run.round, run.pack_digest) if run and run.round and run.pack_digest else None
        if drawn and slice_id(tx, *drawn) in awaited:
            slices.append(drawn)
    # With no challenger waiting, the moment is drawn, so the champion cannot know it beforehand.
    round = tx.rounds.current()
    digest = tx.rounds.current_pack("private", round.number) or tx.rounds.current_pack("private")
    if digest and (name := slice_id(tx, round.number, digest)) not in champion.measurements:
        is_drawn = rerun_draw(epoch.number, name, standing.champion).due
        slices += [(round.number, digest)] if is_drawn or epoch.number >= round.last_epoch else []
    return [Wanted(champion.submission_id, *each) for each in slices]


def _attempts(tx: Transaction, of: Wanted | Rerun) -> list[Rerun]:
    earlier, drawn = tx.reruns.of(of.submission_id), (of.round, of.pack_digest)
    return [each for each in earlier if (each.round, each.pack_digest) == drawn]


def _is_due(attempts: Sequence[Rerun]) -> bool:
    """A re-run that keeps breaking is retried ever more slowly, so audits get their turns."""
    ends = [each.ended_at_ms or 0 for each in attempts]
    is_done = any(each.state == "done" for each in attempts)
    return not is_done and may_try_again(ends, at_once=MAX_AUTO_RETRIES)


def _draw(deployment: Deployment, rerun: Rerun) -> tuple[Exam, Key]:
    with deployment.store.read() as tx:
        run, seed = tx.runs.latest(rerun.submission_id), tx.rounds.get(rerun.round).derive("exam")
    assert run is not None and run.battery is not None
    pack = kept_pack(deployment.home, rerun.pack_digest)
    groups = tuple(group for group in ("g1", "g2") if group in pack.groups)
    battery = run.battery.model_copy(update={"groups": groups, "mirrors": False})
    return draw_exam(pack, seed=seed, battery=battery)


def _take_step(deployment: Deployment, pod: Pod, rerun: Rerun) -> Rerun:
    def start() -> None:
        with staged_checkpoint(deployment, rerun.submission_id) as (inputs, _):
            _draw(deployment, rerun)[0].write(inputs.exam)
            pod.start("exam", inputs=inputs)

    if not jobs.drive(deployment.store, pod, rerun, "exam", start):
        with deployment.store.read() as tx:
            return tx.reruns.of(rerun.submission_id)[-1]
    responses = pod.result(Responses)
    if finding := next(causality_findings(responses), None):
        return _failed(deployment, rerun, AttemptFault(error=finding.code, is_own=True))
    return _judge(deployment, rerun, responses)


def _failed(deployment: Deployment, rerun: Rerun, fault: AttemptFault) -> Rerun:
    """A champion that keeps failing by its own fault is graded as having answered nothing.

    If that left it unmeasured instead, no challenger could ever be compared with it.
    """
    with deployment.store.write() as tx:
        own_faults = sum(bool(each.fault and each.fault.is_own) for each in _attempts(tx, rerun))
        if not fault.is_own or own_faults < MAX_AUTO_RETRIES:
            return tx.reruns.fail(rerun.id, fault)
    return _judge(deployment, rerun, Responses(exam_sha256="", answers={}))


def _judge(deployment: Deployment, rerun: Rerun, responses: Responses) -> Rerun:
    measured = grade(_draw(deployment, rerun)[1], responses).metrics
    with deployment.store.write() as tx:
        run = tx.runs.latest(rerun.submission_id)
        prior = tx.runs.metrics(run.id) if run else None
        assert prior is not None
        (was, was_se), (now, now_se) = _g2(prior.battery.metrics), _g2(measured)
        verdict = judge_rerun(was, now, math.hypot(was_se, now_se))
        return tx.reruns.finish(rerun.id, measured, verdict)


def _g2(metrics: Mapping[str, Metric]) -> tuple[float, float]:
    """Returns the mean G2 accuracy and its standard error. Two slices share no item to pair."""
    g2 = (each for key, each in metrics.items() if key.startswith("org.g2."))
    tasks = [TaskResult(each.value, len(each.clusters)) for each in g2]
    return fmean(task.accuracy for task in tasks), standard_error(tasks)
