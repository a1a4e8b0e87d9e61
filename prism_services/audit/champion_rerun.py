"""Under `sig`, the champion proves itself again on each new slice.

Nothing is trained: its kept checkpoint sits G1 and G2 on the operator's own compute. The paired
test needs this, as it compares two models only on the same items.
"""

import math
import tempfile
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from eval_packs import Battery, Key, draw_exam, grade
from harness.protocol.exam import Exam, Responses
from prism_core.emission import awaiting_rerun
from prism_core.emission.crown import audit_draw, judge_rerun
from prism_core.errors import OperatorFault
from prism_core.lifecycle import MAX_AUTO_RETRIES, OPERATOR
from prism_core.submission import Json
from prism_resources.platform import Platform
from prism_resources.store import Transaction
from prism_resources.store.audits import Rerun
from prism_services.audit.queue import audit_compute_is_free
from prism_services.emission.contenders import contenders_of, slice_id
from prism_services.foundations.packs import kept_pack
from prism_services.grading.findings import causality_findings
from prism_services.runs.checkpoints import staged_checkpoint
from prism_services.runs.faults import FAULTS
from prism_services.runs.results import RESPONSES


class Wanted(NamedTuple):
    submission_id: str
    round: int
    pack_digest: str


def due_rerun(platform: Platform) -> str | None:
    """A name for the step that `advance_rerun` would take now, if any."""
    with platform.store.read() as tx:
        rerun = tx.reruns.unfinished()
        if rerun is None:
            wanted = _wanted(platform, tx)
            return wanted and f"{wanted.submission_id}/{len(tx.reruns.of(wanted.submission_id))}"
    is_busy = rerun.state == "examining" and (
        platform.audit_compute.poll(rerun.pod_id, "exam").state == "running"
    )
    return None if is_busy else f"{rerun.pod_id}/{rerun.state}"


def advance_rerun(platform: Platform) -> Rerun | None:
    """Start the re-run that is due, or harvest the one that has ended. It never waits for a pod."""
    with platform.lock("rerun"):
        with platform.store.write() as tx:
            rerun = tx.reruns.unfinished()
            if rerun is None and (wanted := _wanted(platform, tx)):
                rerun = tx.reruns.open(*wanted)
        if rerun is None:
            return None
        return _start(platform, rerun) if rerun.state == "opened" else _harvest(platform, rerun)


def _wanted(platform: Platform, tx: Transaction) -> Wanted | None:
    epoch = tx.epochs.newest_with_leaves()
    standing = epoch.standing if epoch and platform.settings.emission_mode == "sig" else None
    if epoch is None or standing is None or standing.champion is None:
        return None
    if not audit_compute_is_free(tx):
        return None
    uids = epoch.metagraph.uids
    rows = [row for row in contenders_of(platform, tx, epoch.number) if row.hotkey in uids]
    champion = next(
        (row for row in rows if row.submission_id == standing.champion_submission), None
    )
    if champion is None:
        return None

    slices, awaited = [], awaiting_rerun(rows, standing)
    for run in (tx.runs.latest(row.submission_id) for row in rows if awaited):
        if (
            run
            and run.round
            and run.pack_digest
            and slice_id(tx, run.round, run.pack_digest) in awaited
        ):
            slices.append((run.round, run.pack_digest))
    # With no challenger waiting, the moment is drawn, so the champion cannot know it beforehand.
    round = tx.rounds.current()
    digest = tx.rounds.current_pack("private", round.number) or tx.rounds.current_pack("private")
    if digest and (name := slice_id(tx, round.number, digest)) not in champion.measurements:
        is_drawn = audit_draw(epoch.number, name, standing.champion).due
        slices += [(round.number, digest)] if is_drawn or epoch.number >= round.last_epoch else []

    candidates = (Wanted(champion.submission_id, *each) for each in slices)
    return next((each for each in candidates if _tries(tx, each) <= MAX_AUTO_RETRIES), None)


def _tries(tx: Transaction, of: Wanted | Rerun) -> int:
    earlier = tx.reruns.of(of.submission_id)
    return sum((each.round, each.pack_digest) == (of.round, of.pack_digest) for each in earlier)


def _draw(platform: Platform, rerun: Rerun) -> tuple[Exam, Key]:
    with platform.store.read() as tx:
        run, seed = tx.runs.latest(rerun.submission_id), tx.rounds.get(rerun.round).derive("exam")
    assert run is not None and run.battery is not None
    pack = kept_pack(platform, rerun.pack_digest)
    groups = [group for group in ("g1", "g2") if group in pack.groups]
    battery = Battery.model_validate({**run.battery, "groups": groups, "mirrors": False})
    return draw_exam(pack, seed=seed, battery=battery)


def _start(platform: Platform, rerun: Rerun) -> Rerun:
    compute = platform.audit_compute
    with staged_checkpoint(platform, rerun.submission_id) as (inputs, _):
        _draw(platform, rerun)[0].write(inputs.exam)
        compute.provide(rerun.pod_id, inputs.root)
    compute.start(rerun.pod_id, "exam")
    with platform.store.write() as tx:
        return tx.reruns.update(rerun.id, state="examining")


def _harvest(platform: Platform, rerun: Rerun) -> Rerun:
    compute = platform.audit_compute
    pod = compute.poll(rerun.pod_id, "exam")
    if pod.state == "running":
        return rerun
    responses = None if pod.failure else _fetch(platform, rerun)
    compute.release(rerun.pod_id)  # first: a crash after this is a lost pod, and is tried again
    is_ours = pod.failure is not None and FAULTS[pod.failure.stage] is OPERATOR
    key = _draw(platform, rerun)[1]
    with platform.store.write() as tx:
        if responses is None or any(causality_findings(responses)):
            if is_ours or _tries(tx, rerun) <= MAX_AUTO_RETRIES:
                return tx.reruns.update(rerun.id, state="failed")
            # Were its own failure to leave it unmeasured, no challenger could ever be compared.
            responses = Responses(exam_sha256="", answers={})
        measured = grade(key, responses).model_dump(include={"metrics"})["metrics"]
        run = tx.runs.latest(rerun.submission_id)
        prior = tx.runs.metrics(run.id) if run else None
        assert prior is not None
        (was, was_se), (now, now_se) = _g2(prior["battery"]["metrics"]), _g2(measured)
        verdict = judge_rerun(was, now, math.hypot(was_se, now_se))
        return tx.reruns.update(rerun.id, state="done", metrics=measured, verdict=verdict)


def _fetch(platform: Platform, rerun: Rerun) -> Responses:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, RESPONSES)
        if not platform.audit_compute.fetch(rerun.pod_id, f"results/{RESPONSES}", path):
            raise OperatorFault(f"pod {rerun.pod_id} reports success, but has no responses")
        return Responses.read(path)


def _g2(metrics: Mapping[str, Json]) -> tuple[float, float]:
    """The mean G2 accuracy and its standard error. Two slices share no item, so nothing pairs."""
    tasks = [each for key, each in metrics.items() if key.startswith("org.g2.")]
    variance = sum(each["value"] * (1 - each["value"]) / len(each["clusters"]) for each in tasks)
    return fmean(each["value"] for each in tasks), math.sqrt(variance) / len(tasks)
