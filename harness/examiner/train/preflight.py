"""A whole run in miniature, so that code fails in the first minutes and not after the last.

One jail builds the model, takes an optimiser step and hands the weights over. A second rebuilds
the model from them, and answers one request of each kind. Both see the real run's `ctx`, but only
the sample rows, and all that they make is deleted: the real run starts as if they had never been.
"""

import contextlib
import itertools
import random
import shutil
import struct
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from harness import corpus
from harness.examiner.exam.answers import answer_choices, answer_generations, answer_losses
from harness.examiner.exam.candidate import Candidate, exam_jail, open_candidate
from harness.examiner.exam.timing import answer_timing
from harness.examiner.exam.trials import answer_curve, answer_sweep
from harness.examiner.heartbeat import Heartbeat
from harness.examiner.session import ahead
from harness.examiner.train.meter import Documents
from harness.examiner.train.training import Trained, train_model, training_jail
from harness.protocol.exam import Choices, Curve, Generate, Loss
from harness.protocol.frames import RAISED_AT_THE_END
from harness.protocol.layout import RunFolder
from harness.protocol.order import SAMPLE_ROWS, Host, Order, Submitted
from harness.protocol.report import RunFailed, TokenizerReport
from harness.protocol.trials import SMALL_BUILD, Sweep, Timing, Workload

MAX_DRAWS = 32
"""Ends the preflight for code whose optimiser is not torch's, and so is never seen to step."""


@dataclass
class Preflight:
    n_params: int | None = None
    tokenizer: TokenizerReport | None = None
    """This and `n_params` are None if the first step did not end in time."""
    unread_elements: int = 0
    """The jail's count of the table elements that are looked up and never multiplied."""
    warnings: list[str] = field(default_factory=list)
    trained: Trained | None = None
    """The miniature's own training, from which the kit projects a whole run's."""


def run_preflight(folder: RunFolder, order: Order, heartbeat: Heartbeat) -> Preflight:
    """Run the preflight. Where a real run would fail, raise RunFailed and keep the log."""
    subject = order.subject
    assert isinstance(subject, Submitted)
    order = order.model_copy(
        update={"subject": subject.model_copy(update={"stop_after": MAX_DRAWS})}
    )
    texts = list(itertools.islice(corpus.training_texts(subject.corpus), SAMPLE_ROWS))
    with (
        _trial_folder(folder) as trial,
        heartbeat.within("preflight"),
        contextlib.ExitStack() as stack,
    ):
        second = ahead(stack, order, exam_jail(trial, order))
        try:
            with tempfile.TemporaryFile(dir=trial.scratch) as spool:
                first, documents = training_jail(trial, order), Documents(texts, spool)
                trained = train_model(trial, order, first, documents, heartbeat, is_trial=True)
        except RunFailed as failed:
            if (failed.failure.stage, failed.failure.reason) != ("train", "timeout"):
                raise
            # It may be compiling at length, or training on data of its own. Neither is a fault.
            return Preflight(warnings=[f"The preflight saw no step end: {failed}."])
        heartbeat.detail = "checking that the saved model loads"
        try:
            with open_candidate(trial, order, second) as candidate:
                return _question(candidate, trial, trained, texts)
        except RunFailed as failed:  # no exam has been shown, so the miner may be told all
            if failed.failure.stage != "battery":
                raise
            raise RunFailed("preflight", failed.failure.reason, failed.failure.message) from None


@contextlib.contextmanager
def _trial_folder(real: RunFolder) -> Iterator[RunFolder]:
    real.scratch.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=real.scratch, prefix="preflight-") as root:
        trial = RunFolder(Path(root))
        for each in (trial.results, trial.scratch, trial.checkpoint, trial.snapshots):
            each.mkdir()
        for shared in filter(Path.exists, (real.tree, real.default_tokenizer, real.dependencies)):
            (trial.root / shared.name).symlink_to(shared.absolute())
        host = Host.read(real.host)
        host.model_copy(update={"hidden": [real.root, *host.hidden]}).write(trial.host)
        try:
            yield trial
        except RunFailed as failed:
            logs = [trial.log("train"), trial.log("exam")]
            if failed.failure.stage == "preflight":  # its message has the exam's traceback, and
                logs.reverse()  # only the end of the log is shown
            with real.log("train").open("ab") as kept:
                for path in filter(Path.exists, logs):
                    with path.open("rb") as log:
                        shutil.copyfileobj(log, kept)
            raise


def _question(
    candidate: Candidate, trial: RunFolder, trained: Trained, texts: list[str]
) -> Preflight:
    """Ask one request of each kind. An error on a core request ends the run; others only warn."""
    tokenizer = candidate.tokenizer
    tokens = [token for text in texts for token in tokenizer.encode(text)]

    def text_of(length: int) -> str:
        return tokenizer.decode(tokens[:length])

    short, full = text_of(max(1, trained.row_length // 8)), text_of(trained.row_length - 1)
    answer_generations(candidate, [Generate(id="", prompt=short, max_tokens=2)])
    pairs = [(short, " yes"), (short, " not at all")]
    answer_choices(candidate, [Choices(id="", pairs=pairs)])
    answer_losses(candidate, [Loss(id="", text=full), Loss(id="", text=short)], None)
    answer_curve(candidate, Curve(id="", texts=[short]), trial, random.Random(0))
    if candidate.first_error:
        message = f"the rebuilt model raised on a trial request:\n{candidate.first_error}"
        raise RunFailed("preflight", "crashed", message)

    found = Preflight(trained.report.n_params, trained.report.tokenizer, trained=trained)
    if (ending := trained.report.telemetry.finish_reason).startswith(RAISED_AT_THE_END):
        cause = ending.removeprefix(RAISED_AT_THE_END)
        found.warnings.append(f"`train` raised once the preflight's few batches had ended: {cause}")
    if len(reply := candidate.call("unread_elements", {}) or b"") == 8:
        (found.unread_elements,) = struct.unpack("<Q", reply)
    long = Loss(id="", text=text_of(trained.row_length + 16))
    workload = Workload(rows=2, length=16, steps=2)
    timing = Timing(id="", texts=texts[:4], throughput=workload, latency=[])
    sweep = Sweep(
        id="", texts=texts[:4], geometry=SMALL_BUILD, widths=[1], learning_rates=[1e-3],
        steps=1, rows=1, length=8,
    )  # fmt: skip
    optional: dict[str, Callable[[], object]] = {
        "a text longer than its training rows": lambda: answer_losses(candidate, [long], None),
        "being timed for G7": lambda: answer_timing(candidate, timing),
        "a small build for G8": lambda: answer_sweep(candidate, sweep),
    }
    for what, ask in optional.items():
        if candidate.is_alive:
            candidate.first_error = None
            ask()
            if candidate.first_error or not candidate.is_alive:
                cause = (candidate.first_error or "its jail ended").strip().rpartition("\n")[2]
                found.warnings.append(f"The model failed on {what}: {cause}")
    return found
