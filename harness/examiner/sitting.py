"""The exam phase: a fresh jail answers the staged exam, and another one checks its claims."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np

from harness.corpus import file_sha256
from harness.examiner.answers import answer_choices, answer_generations, answer_losses
from harness.examiner.audit import audit
from harness.examiner.candidate import Candidate, Numbers, open_candidate
from harness.examiner.dependencies import install_dependencies
from harness.examiner.heartbeat import Heartbeat
from harness.protocol.exam import Answer, Choices, Exam, Generate, Loss, Positions, Responses
from harness.protocol.layout import RunFolder
from harness.protocol.order import Order
from harness.protocol.report import RunFailed


def sit_exam(folder: RunFolder, order: Order, heartbeat: Heartbeat) -> None:
    requests = Exam.read(folder.exam).requests
    if not folder.dependencies.exists():  # the checkpoint was trained elsewhere
        install_dependencies(folder, order, "exam", heartbeat)

    def announce(candidate: Candidate, activity: str) -> None:
        def show(done: int, total: int) -> None:
            heartbeat.detail = f"{activity}, {done} of {total}"

        candidate.on_progress = show

    @contextlib.contextmanager
    def probe_candidate() -> Iterator[Candidate]:
        heartbeat.detail = "causality audit: loading the model in a fresh jail"
        try:
            with open_candidate(folder, order) as candidate:
                announce(candidate, "causality audit: probing")
                yield candidate
        except RunFailed as failed:  # an audit cannot be dodged for the price of a script error
            if failed.failure.stage != "rebuild":
                raise
            raise RunFailed("battery", failed.failure.reason, failed.failure.message) from None

    answers: dict[str, Answer] = {}
    heartbeat.detail = "exam: loading the model in a fresh jail"
    with open_candidate(folder, order) as candidate:
        # Decoding comes first, before any other request can show the jail a candidate word.
        announce(candidate, "exam: decoding")
        answers |= answer_generations(candidate, [r for r in requests if isinstance(r, Generate)])
        announce(candidate, "exam: scoring choices")
        answers |= answer_choices(candidate, [r for r in requests if isinstance(r, Choices)])
        choices = candidate.take_claims()
        announce(candidate, "exam: scoring texts")
        texts = [r for r in requests if isinstance(r, Loss)]
        answers |= answer_losses(candidate, texts, _unigram(folder))
        losses = candidate.take_claims()
        execution = candidate.finish()

    causality, cost = audit(
        probe_candidate, losses=losses, choices=choices, rng=random.SystemRandom()
    )
    Responses(
        exam_sha256=file_sha256(folder.exam),
        answers=answers,
        positions=Positions(body=candidate.positions, head=candidate.positions, audit=cost),
        execution=execution,
        causality=causality,
    ).write(folder.responses)


def _unigram(folder: RunFolder) -> Numbers | None:
    """Add-one smoothed log-probabilities of the tokens served in training."""
    if not folder.token_counts.exists():
        return None
    counts = np.load(folder.token_counts, allow_pickle=False) + 1.0
    logprobs: Numbers = np.log(counts / counts.sum())
    return logprobs
