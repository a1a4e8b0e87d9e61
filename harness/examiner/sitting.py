"""The exam phase: a fresh jail answers the staged exam from the frozen checkpoint."""

import numpy as np

from harness.corpus import file_sha256
from harness.examiner.answers import answer_choices, answer_generations, answer_losses
from harness.examiner.candidate import Numbers, open_candidate
from harness.examiner.heartbeat import Heartbeat
from harness.protocol.exam import Answer, Choices, Exam, Generate, Loss, Positions, Responses
from harness.protocol.layout import RunFolder
from harness.protocol.order import Order


def sit_exam(folder: RunFolder, order: Order, heartbeat: Heartbeat) -> None:
    requests = Exam.read(folder.exam).requests
    answers: dict[str, Answer] = {}
    heartbeat.detail = "loading the model in a fresh jail"
    with open_candidate(folder, order) as candidate:

        def announce(activity: str) -> None:
            def show(done: int, total: int) -> None:
                heartbeat.detail = f"exam: {activity}, {done} of {total}"

            candidate.on_progress = show

        # Decoding comes first, before any other request can show the jail a candidate word.
        announce("decoding")
        answers |= answer_generations(candidate, [r for r in requests if isinstance(r, Generate)])
        announce("scoring choices")
        answers |= answer_choices(candidate, [r for r in requests if isinstance(r, Choices)])
        announce("scoring texts")
        texts = [r for r in requests if isinstance(r, Loss)]
        answers |= answer_losses(candidate, texts, _unigram(folder))
    Responses(
        exam_sha256=file_sha256(folder.exam),
        answers=answers,
        positions=Positions(body=candidate.positions, head=candidate.positions),
    ).write(folder.responses)


def _unigram(folder: RunFolder) -> Numbers | None:
    """Add-one smoothed log-probabilities of the tokens served in training."""
    if not folder.token_counts.exists():
        return None
    counts = np.load(folder.token_counts, allow_pickle=False) + 1.0
    logprobs: Numbers = np.log(counts / counts.sum())
    return logprobs
