"""Runs the exam phase: a fresh jail answers the staged exam, and another checks its claims."""

import contextlib
import dataclasses
import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from harness.corpus import file_sha256
from harness.examiner.exam import answers
from harness.examiner.exam.candidate import Candidate, Claimed, Numbers, exam_jail, open_candidate
from harness.examiner.exam.causality import check_causality
from harness.examiner.exam.encoding import Encoder
from harness.examiner.exam.timing import answer_timing
from harness.examiner.exam.trials import answer_curve, answer_sweep, complete
from harness.examiner.heartbeat import Heartbeat
from harness.examiner.install.dependencies import install_dependencies
from harness.examiner.session import Starting, ahead
from harness.protocol import exam
from harness.protocol.layout import RunFolder
from harness.protocol.message import Ask
from harness.protocol.order import Order, Submitted
from harness.protocol.report import ExamNotes, RunFailed, Work
from harness.protocol.trials import Sweep, Timing

Kind = TypeVar("Kind", bound=Ask)


def run_exam(folder: RunFolder, order: Order, heartbeat: Heartbeat) -> None:
    if not folder.dependencies.exists():  # the checkpoint was trained elsewhere
        install_dependencies(folder, order, "exam", heartbeat)
    phase = ExamPhase(folder, order, heartbeat)
    try:
        with contextlib.ExitStack() as standing_by:
            phase.respond(standing_by).write(folder.responses)
    except RunFailed as failed:
        if phase.is_sealed and failed.failure.stage == "battery":  # its words could quote the text
            raise RunFailed("battery", failed.failure.reason, "in the sealed exam") from None
        raise


class SectionClocks:
    """Holds the sections of an exam to their time budgets, if they have budgets.

    A section takes one turn for each kind of request in it. Its own budget is kept for it until its
    last turn ends, and what it leaves may then be used by any section that is still to come.
    """

    def __init__(self, budgets_s: Sequence[float], requests: Sequence[Ask]) -> None:
        self.truncated: set[int] = set()
        self.work: dict[int, Work] = {}
        self.budgets_s = dict(enumerate(budgets_s))
        self._turns = Counter(section for section, _ in {(r.section, type(r)) for r in requests})

    def allowed_s(self, section: int) -> float:
        left = {at: s - self.work.get(at, Work()).seconds for at, s in self.budgets_s.items()}
        others = [at for at in list(left)[:-1] if at != section]  # the last budget stands apart
        spare = sum(left[at] if self._turns[at] <= 0 else min(left[at], 0) for at in others)
        return left[section] + max(0, spare)

    @contextlib.contextmanager
    def running(self, section: int, candidate: Candidate) -> Iterator[None]:
        started, positions = time.monotonic(), candidate.positions
        before = self.work.get(section, Work())
        if section in self.budgets_s:
            candidate.deadline = started + self.allowed_s(section)
        try:
            yield
        finally:
            if candidate.out_of_time:
                self.truncated.add(section)
            candidate.deadline = None
            self._turns[section] -= 1
            self.work[section] = Work(
                seconds=before.seconds + time.monotonic() - started,
                positions=before.positions + candidate.positions - positions,
            )


class ExamPhase:
    def __init__(self, folder: RunFolder, order: Order, heartbeat: Heartbeat) -> None:
        self._folder, self._order, self._heartbeat = folder, order, heartbeat
        self._exam = exam.Exam.read(folder.exam)
        self.is_sealed = self._exam.sealed_probes is not None
        self._clocks = SectionClocks(self._exam.budgets_s, self._exam.requests)
        self._rng = random.SystemRandom()
        self._answers: dict[str, exam.Answer] = {}
        self._probe_s = 0.0
        self._next_jail: Starting | None = None

    def respond(self, standing_by: contextlib.ExitStack) -> exam.Responses:
        self._heartbeat.detail = "loading the model for the exam"
        started, subject = time.monotonic(), self._order.subject
        with open_candidate(self._folder, self._order, self._jail()) as candidate:
            load_s = time.monotonic() - started
            self._next_jail = ahead(standing_by, self._order, self._jail())
            encoder = Encoder(candidate.tokenizer, self._exam.fillers)
            with encoder.preparing(self._exam.requests):
                claims = self._ask_questions(candidate, encoder)
            positions = exam.Positions(body=candidate.positions, head=candidate.head_positions)
            checked = candidate.check_positions
            # Last, because these push the model to its limits, and may end its jail.
            for some in self._sections(Timing, candidate, "timing inference"):
                self._answers |= {each.id: answer_timing(candidate, each) for each in some}
            survived = candidate.is_alive
            if survived:
                self._sweep(candidate)
            execution = candidate.session.finish(metered_tokens=candidate.positions)
        if not survived and any(isinstance(each, Sweep) for each in self._exam.requests):
            with self._another_jail("exam") as another:
                self._sweep(another)

        causality, cost = check_causality(
            lambda: self._another_jail("causality check"),
            **claims,
            rng=self._rng,
            precision=candidate.precision,
            is_brief=isinstance(subject, Submitted) and subject.stop_after is not None,
            sealed_probes=self._exam.sealed_probes,
        )
        ExamNotes(
            first_error=None if self.is_sealed else candidate.first_error,
            load_s=load_s,
            shortcuts=sorted(candidate.shortcuts),
            sections=self._clocks.work,
            probe_s=self._probe_s,
            peak_memory_bytes=candidate.session.jail.peak_memory_bytes,
        ).write(self._folder.notes("exam"))
        return exam.Responses(
            exam_sha256=file_sha256(self._folder.exam),
            answers=self._answers,
            positions=positions.model_copy(update={"audit": cost + checked}),
            truncated_sections=sorted(self._clocks.truncated),
            execution=execution,
            causality=causality,
        )

    def _ask_questions(self, candidate: Candidate, encoder: Encoder) -> dict[str, list[Claimed]]:
        """Answer the questions, and return the claims in the causality check's groups."""
        # Decoding comes first, before any other request can show the jail a candidate word.
        for prompts in self._sections(exam.Generate, candidate, "generating text"):
            self._answers |= answers.answer_generations(candidate, prompts, encoder)
        for openings in self._sections(exam.Complete, candidate, "completing prompts"):
            self._answers |= {
                each.id: answer for each in openings if (answer := complete(candidate, each))
            }
        for texts in self._sections(exam.Loss, candidate, "scoring texts"):
            self._answers |= answers.answer_losses(candidate, texts, _unigram(self._folder))
        losses = candidate.take_claims()
        keys = [dataclasses.replace(claim, checkable=claim.span.marked) for claim in losses]
        for questions in self._sections(exam.Choices, candidate, "scoring choices"):
            self._answers |= answers.answer_choices(candidate, questions, encoder)
        choices = candidate.take_claims()
        snapshots: list[Claimed] = []
        for curves in self._sections(exam.Curve, candidate, "scoring snapshots"):
            for curve in curves:
                self._answers[curve.id], some = answer_curve(
                    candidate, curve, self._folder, self._rng
                )
                snapshots += some
        return {"choices": choices, "losses": losses, "keys": keys, "snapshots": snapshots}

    def _sweep(self, candidate: Candidate) -> None:
        for some in self._sections(Sweep, candidate, "sweeping learning rates"):
            self._answers |= {each.id: answer_sweep(candidate, each) for each in some}

    def _sections(self, kind: type[Kind], candidate: Candidate, doing: str) -> Iterator[list[Kind]]:
        """Yield the requests of one kind by section, with that section's clock running.

        The section with the largest budget comes last, and so can use what the others leave.
        """
        requests = [request for request in self._exam.requests if isinstance(request, kind)]
        sections = sorted({request.section for request in requests})
        for section in sorted(sections, key=lambda each: self._clocks.budgets_s.get(each, 0)):
            self._announce(candidate, f"exam, section {section + 1}: {doing}")
            with self._clocks.running(section, candidate):
                yield [request for request in requests if request.section == section]

    def _announce(self, candidate: Candidate, activity: str) -> None:
        def show(done: int, total: int) -> None:
            self._heartbeat.detail = f"{activity}, {done} of {total}"

        self._heartbeat.detail, candidate.on_progress = activity, show

    def _jail(self) -> Starting:
        waiting, self._next_jail = self._next_jail, None
        return waiting or exam_jail(self._folder, self._order, keeps_log=not self.is_sealed)

    @contextlib.contextmanager
    def _another_jail(self, purpose: str) -> Iterator[Candidate]:
        self._heartbeat.detail = f"loading the model for the {purpose}"
        try:
            with open_candidate(self._folder, self._order, self._jail()) as candidate:
                self._announce(candidate, f"{purpose}: probing")
                started = time.monotonic()
                yield candidate
                self._probe_s = time.monotonic() - started
        except RunFailed as failed:  # or failing to load would be a cheap way to dodge the check
            if failed.failure.stage != "rebuild":
                raise
            raise RunFailed("battery", failed.failure.reason, failed.failure.message) from None


def _unigram(folder: RunFolder) -> Numbers | None:
    """Add-one smoothed log-probabilities of the tokens served in training."""
    if not folder.token_counts.exists():
        return None
    counts = np.load(folder.token_counts, allow_pickle=False) + 1.0
    logprobs: Numbers = np.log(counts / counts.sum())
    return logprobs
