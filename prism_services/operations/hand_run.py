"""Trains and examines one entry on a pod while its caller waits, and stores nothing of it.

The miner's kit and rehearsals are both this, with different orders and exams.
"""

import contextlib
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from eval_packs import Grades, Key, grade
from eval_packs.grading.run_metrics import Measurements
from harness.corpus import file_sha256
from harness.protocol.exam import Exam
from harness.protocol.layout import CHECKPOINT_INDEX
from harness.protocol.order import Order
from harness.protocol.report import ExamNotes, Failure, TrainingNotes
from prism_core.errors import OperatorFault, PrismError
from prism_core.submission import Json
from prism_resources.checkpoints import ParkedCheckpoint, pull_files
from prism_resources.home import Home
from prism_services.grading.measurements import measurements
from prism_services.runs.driver import AttendedPod
from prism_services.runs.faults import log_tail
from prism_services.runs.results import EXAM, EXAM_LOG, RESPONSES, TRAIN_LOG, TRAINING, Harvest

LOGS = (TRAIN_LOG, EXAM_LOG)


@dataclass(frozen=True, kw_only=True)
class HandRun:
    harvest: Harvest
    grades: Grades
    training_notes: TrainingNotes
    exam_notes: ExamNotes
    train_phase_s: float
    """From starting the phase to its end: the bootstrap and the preflight too."""
    pull_s: float

    @cached_property
    def metrics(self) -> Measurements:
        return measurements(self.harvest, self.grades)

    @property
    def budget(self) -> Json:
        spent = self.harvest.training.budget.model_dump(include={"binding_cap", "spend_fraction"})
        return {**spent, "unanswered": self.grades.unanswered}

    @property
    def exam_fault(self) -> str | None:
        """What went wrong in an exam that the model raised in, or did not answer whole."""
        error, missed = self.exam_notes.first_error, self.grades.unanswered
        if error:
            told = f"the model raised in its exam, and left {missed} items unanswered"
            return f"{told}. The first traceback:\n{error.rstrip()}"
        cause = "ran out of time" if self.grades.partial_groups else "gave no usable numbers"
        return f"the model {cause}, and left {missed} items unanswered" if missed else None


@dataclass(frozen=True)
class OutputFolder:
    """The folder that gets a run's logs, however it ends."""

    folder: Path
    everything: bool = False
    """Whether it gets the checkpoint, the training report and the responses too."""

    @classmethod
    def for_run(cls, home: Home, name: str, asked: Path | None) -> Self:
        """The folder that was asked for, or else one in the home for the logs alone."""
        home.make()
        folder = (asked or home.logs / name).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        for log in LOGS:  # an earlier run's would pass for this one's
            (folder / log).unlink(missing_ok=True)
        return cls(folder, everything=asked is not None)


def run_by_hand(
    pod: AttendedPod,
    order: Order,
    exam: Exam,
    key: Key,
    output: OutputFolder,
    *,
    pulls: bool = False,
) -> HandRun:
    """Trains, examines and grades. Raises JobFailed. `pulls` fetches even an unkept checkpoint."""
    home = output.folder if output.everything else pod.scratch
    checkpoint = home / "checkpoint"
    if checkpoint.exists() and not (checkpoint / CHECKPOINT_INDEX).exists():
        raise PrismError(f"{checkpoint} is in the way: move it, or keep the run elsewhere")
    try:
        started = time.monotonic()
        training = pod.train()
        trained = time.monotonic()
        if pulls or output.everything:
            pod.progress("downloading the checkpoint")
            parked = ParkedCheckpoint(pod.id, checkpoint, pod.scratch, training.checkpoint_sha256)
            with parked.receive("local_harvest", max_params=training.n_params) as staging:
                pull_files(pod.compute, pod.id, staging)
        pull_s = time.monotonic() - trained
        responses = pod.run_exam(exam)
    finally:
        with contextlib.suppress(OperatorFault):  # a pod that is gone must not hide the cause
            for name in LOGS:
                pod.compute.fetch(pod.id, f"results/{name}", output.folder / name)
    if output.everything:
        training.write(home / TRAINING)
        responses.write(home / RESPONSES)
    harvest = Harvest(
        order=order,
        key=key,
        exam_sha256=file_sha256(pod.scratch / EXAM),
        checkpoint_sha256=file_sha256(pod.fetch(f"checkpoint/{CHECKPOINT_INDEX}", pod.scratch)),
        training=training,
        responses=responses,
    )
    return HandRun(
        harvest=harvest,
        grades=grade(key, responses, training),
        training_notes=TrainingNotes.read(pod.fetch("results/train.notes.json", pod.scratch)),
        exam_notes=ExamNotes.read(pod.fetch("results/exam.notes.json", pod.scratch)),
        train_phase_s=trained - started,
        pull_s=pull_s,
    )


def describe_failure(failure: Failure, logs: Path) -> str:
    """The failure, with the end of the log of the last phase that began."""
    summary = f"{failure.reason} at stage {failure.stage}: {failure.message.rstrip()}"
    text = log_tail(logs / EXAM_LOG) or log_tail(logs / TRAIN_LOG)
    return f"{summary}\nThe end of the log:\n{text}" if text else summary
