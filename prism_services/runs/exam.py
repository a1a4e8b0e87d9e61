"""Stages a run's exam. The weights' hash is recorded first, so the exam cannot shape them.

A backend that takes its exam first is the exception. Its pod keeps the exam from the jail until the
weights are frozen, and the run has no `checkpoint_sha256`, because no checkpoint comes home. That
is sound only for a claim, which is trained again before it is paid.
"""

import shutil
from functools import partial
from pathlib import Path

from eval_packs import Key, draw_exam
from harness import corpus
from harness.protocol.exam import Exam
from harness.protocol.layout import CHECKPOINT_INDEX
from prism_core.lifecycle import Status
from prism_resources.compute.backends import Backends
from prism_resources.deployment import Deployment
from prism_resources.files import atomic_path
from prism_resources.runs import Run
from prism_services.foundations.battery import run_battery
from prism_services.foundations.packs import (
    current_pack,
    kept_pack,
    pack_is_of_round,
    verification_pack,
)
from prism_services.foundations.rules import anchors_in_use
from prism_services.runs.checkpoints import pull_checkpoint
from prism_services.runs.driver import Pod
from prism_services.runs.orders import heldout_texts
from prism_services.runs.pods import pod_of, pod_state
from prism_services.runs.results import EXAM, KEY
from prism_services.runs.steps import step


def stage_exam(deployment: Deployment, backends: Backends, submission_id: str) -> Run | None:
    """Starts the exam, and parks the checkpoint while it runs. Returns the run once parked."""
    with step(deployment, submission_id) as (submission, run):
        if run is None or run.state != "training" or submission.status is not Status.RUNNING:
            return run if run and run.checkpoint_sha256 else None
        is_parked = deployment.home.run_files(run).checkpoint.exists()  # so training has ended
        if not is_parked and pod_state(deployment.settings, backends, run, "train").state != "done":
            return None
        pod = pod_of(deployment.settings, backends, run)
        if not pod.compute.takes_exam_first:
            return send_exam(deployment, pod, run)
        index = deployment.home.run_files(run).exam / CHECKPOINT_INDEX
        pod.compute.fetch(pod.id, f"checkpoint/{CHECKPOINT_INDEX}", index)  # for the evidence
        with deployment.store.write() as tx:
            tx.runs.update(run.id, state="examining")
        return None


def send_exam(deployment: Deployment, pod: Pod, run: Run) -> Run:
    """Does the same for any run whose training has ended, and is safe to repeat."""
    files, start = deployment.home.run_files(run), partial(_start_exam, deployment, pod, run)
    if files.checkpoint.exists():
        start(files.checkpoint / CHECKPOINT_INDEX)
    else:
        pull_checkpoint(deployment.home, run, pod.compute, on_index=start)
    with deployment.store.write() as tx:
        return tx.runs.update(run.id, state="examining")


def drawn_exam(deployment: Deployment, run: Run, index: Path | None = None) -> Path:
    """Returns the file of a run's exam, drawing it once. `index` is that of the frozen weights."""
    files = deployment.home.run_files(run)
    if run.round is None:
        run = _bind(deployment, run, corpus.file_sha256(index) if index else None)
    if not files.exam.exists():
        exam, key = exam_of(deployment, run)
        with atomic_path(files.exam) as folder:
            folder.mkdir()
            exam.write(folder / EXAM)
            (folder / KEY).write_text(key.model_dump_json(), encoding="utf-8")
            if index:  # evidence, even if no shard comes
                shutil.copyfile(index, folder / CHECKPOINT_INDEX)
    return files.exam / EXAM


def _start_exam(deployment: Deployment, pod: Pod, run: Run, index: Path) -> None:
    pod.start("exam", exam=drawn_exam(deployment, run, index))
    if not run.audit_id:
        with deployment.store.write() as tx:
            tx.submissions.wait(
                run.submission_id, "Downloading the checkpoint while the exam runs."
            )


def _bind(deployment: Deployment, run: Run, checkpoint_sha256: str | None) -> Run:
    draw = run.id if run.audit_id else None
    while True:  # again if the round ends while its private pack is being built
        pack = verification_pack(deployment, draw) if draw else current_pack(deployment)
        with deployment.store.write() as tx:
            round = tx.rounds.current()
            if pack_is_of_round(tx, pack, round):
                battery = run_battery(
                    deployment.settings, pack, anchors_in_use(deployment.settings, tx)
                )
                if checkpoint_sha256:
                    tx.runs.update(run.id, checkpoint_sha256=checkpoint_sha256)
                return tx.runs.update(
                    run.id,
                    round=round.number,
                    pack_digest=pack.digest,
                    battery=battery.model_copy(update={"draw": draw}),
                )


def exam_of(deployment: Deployment, run: Run) -> tuple[Exam, Key]:
    """Returns the exam and key that the run's round and pack draw, the same at every call."""
    assert run.round is not None and run.pack_digest is not None and run.battery is not None
    with deployment.store.read() as tx:
        seed = tx.rounds.get(run.round).derive("exam")
    subject = run.subject.model_copy(update={"corpus": deployment.located(run.subject.corpus)})
    return draw_exam(
        kept_pack(deployment.home, run.pack_digest),
        seed=seed,
        battery=run.battery,
        heldout=heldout_texts(run.order.model_copy(update={"subject": subject})),
    )
