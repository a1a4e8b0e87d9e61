"""Between training and the exam: the weights are parked, and only then is the exam drawn."""

from pathlib import Path

from eval_packs import Battery, Key, draw_exam
from harness import corpus
from harness.protocol.exam import Exam
from harness.protocol.layout import CHECKPOINT_INDEX
from harness.protocol.order import Order
from prism_core.lifecycle import Status
from prism_core.submission import Run
from prism_resources.files import atomic_path
from prism_resources.platform import Platform
from prism_services.foundations.battery import run_battery
from prism_services.foundations.packs import current_pack, kept_pack, pack_is_of_round
from prism_services.foundations.rules import anchors_in_use
from prism_services.runs.checkpoints import pull_checkpoint
from prism_services.runs.orders import heldout_texts
from prism_services.runs.results import EXAM, KEY, run_files
from prism_services.runs.steps import step


def stage_exam(platform: Platform, submission_id: str) -> Run | None:
    """Returns the run once its checkpoint is frozen and its exam is on the pod."""
    with step(platform, submission_id) as (submission, run):
        if run is None or run.state != "training" or submission.status is not Status.RUNNING:
            return run if run and run.checkpoint_sha256 else None
        compute, files = platform.compute_for(run), run_files(platform, run)
        if not files.checkpoint.exists():  # once it does, training is known to have ended
            if compute.poll(run.pod_id, "train").state != "done":
                return None
            pull_checkpoint(platform, run, compute)
        if run.round is None:
            run = _bind(platform, run, corpus.file_sha256(files.checkpoint / CHECKPOINT_INDEX))
        if not files.exam.exists():
            with atomic_path(files.exam) as partial:
                _draw(platform, run, partial)
        compute.put_exam(run.pod_id, files.exam / EXAM)
        compute.start(run.pod_id, "exam")
        with platform.store.write() as tx:
            return tx.runs.update(run.id, state="examining")


def _bind(platform: Platform, run: Run, checkpoint_sha256: str) -> Run:
    while True:  # again if the round ends while its private pack is being built
        pack = current_pack(platform)
        with platform.store.write() as tx:
            round = tx.rounds.current()
            if pack_is_of_round(tx, pack, round):
                anchors = anchors_in_use(platform.settings, tx)
                return tx.runs.update(
                    run.id,
                    checkpoint_sha256=checkpoint_sha256,
                    round=round.number,
                    pack_digest=pack.digest,
                    battery=run_battery(platform.settings, pack, anchors).model_dump(mode="json"),
                )


def exam_of(platform: Platform, run: Run) -> tuple[Exam, Key]:
    """What the run's round and pack draw: the same whenever it is asked."""
    assert run.round is not None and run.pack_digest is not None
    with platform.store.read() as tx:
        seed = tx.rounds.get(run.round).derive("exam")
    return draw_exam(
        kept_pack(platform, run.pack_digest),
        seed=seed,
        battery=Battery.model_validate(run.battery),
        heldout=heldout_texts(Order.model_validate_json(run.order)),
    )


def _draw(platform: Platform, run: Run, destination: Path) -> None:
    exam, key = exam_of(platform, run)
    destination.mkdir()
    exam.write(destination / EXAM)
    (destination / KEY).write_text(key.model_dump_json(), encoding="utf-8")
