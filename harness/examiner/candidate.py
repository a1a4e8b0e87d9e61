"""The model under examination, as seen from outside its jail: token ids in, numbers out."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from harness.examiner.checkpoint import open_checkpoint
from harness.examiner.context import plain_context
from harness.examiner.session import Session, open_session
from harness.examiner.tokenizer import Tokenizer
from harness.protocol import claims
from harness.protocol.layout import TOKENIZER_FILE, RunFolder
from harness.protocol.message import Message
from harness.protocol.order import Order, Submitted

BATCH_TOKENS = {"cpu": 2048, "cuda": 16_384}
MAX_LOGPROB = 1e-4
"""Rounding may put a log-probability this far above zero, and no further."""

Numbers = NDArray[np.float64]


@dataclass(frozen=True)
class Span:
    """Token ids, of which those from `start` on are scored, each given all before it."""

    ids: Sequence[int]
    start: int


class Candidate:
    """A question that the model fails on gets None, and fails no other question of its batch."""

    def __init__(self, session: Session, tokenizer: Tokenizer, max_context: int | None) -> None:
        self.tokenizer = tokenizer
        self.positions = 0
        self.on_progress: Callable[[int, int], None] = lambda done, total: None
        self._session = session
        self._max_context = max_context
        self._batch_tokens = BATCH_TOKENS["cuda" if session.gpu_type else "cpu"]

    def logprobs(self, spans: Sequence[Span]) -> list[Numbers | None]:
        """The log-probability of each scored token of each span."""
        windows = [self._windows(span) for span in spans]
        flat = [window for parts in windows for window in parts]
        answers = iter(self._ask("logprobs", flat))
        joined: list[Numbers | None] = []
        for parts in windows:
            found = [answer for _ in parts if (answer := next(answers)) is not None]
            whole = np.concatenate(found) if found and len(found) == len(parts) else None
            joined.append(whole if whole is not None and whole.max() <= MAX_LOGPROB else None)
        return [None if whole is None else np.minimum(whole, 0) for whole in joined]

    def next_tokens(self, prefixes: Sequence[Sequence[int]]) -> list[int | None]:
        """The most likely token after each prefix."""
        spans = [self._windows(Span([*prefix, 0], len(prefix)))[0] for prefix in prefixes]
        vocab_size = self.tokenizer.report.vocab_size
        return [
            int(answer[0]) if answer is not None and 0 <= answer[0] < vocab_size else None
            for answer in self._ask("argmax", spans)
        ]

    def _windows(self, span: Span) -> list[Span]:
        """Cut context from the left to fit the model. A longer answer is scored in pieces."""
        if span.start >= len(span.ids):
            return []
        width = self._max_context
        if width is None or len(span.ids) - 1 <= width:
            return [span]
        windows, start = [], span.start
        while start < len(span.ids):
            end = min(len(span.ids), max(width + 1, start + (width + 1) // 2))
            first = max(0, end - width - 1)
            windows.append(Span(span.ids[first:end], start - first))
            start = end
        return windows

    def _ask(self, kind: str, spans: Sequence[Span]) -> list[Numbers | None]:
        """Ask in batches of similar length, longest first, so that little is spent on padding."""
        answers: list[Numbers | None] = [None] * len(spans)
        order = sorted(range(len(spans)), key=lambda index: -len(spans[index].ids))
        done = 0
        while done < len(order):
            rows = max(1, self._batch_tokens // (len(spans[order[done]].ids) - 1))
            batch = order[done : done + rows]
            found = self._ask_batch(kind, [spans[index] for index in batch])
            for index, answer in zip(batch, found, strict=True):
                answers[index] = answer
            done += len(batch)
            self.on_progress(done, len(order))
        return answers

    def _ask_batch(self, kind: str, spans: Sequence[Span]) -> list[Numbers | None]:
        ids = np.zeros((len(spans), len(spans[0].ids)), dtype=np.int32)
        for row, span in zip(ids, spans, strict=True):
            row[: len(span.ids)] = span.ids
        bounds = [(span.start, len(span.ids)) for span in spans]
        self._session.send(kind, {"bounds": bounds}, ids.tobytes())
        self.positions += ids.size - len(spans)

        claim: Message
        claim, payload = self._session.expect(claims.Answered, claims.Unanswered)
        if isinstance(claim, claims.Unanswered):
            if len(spans) == 1:
                return [None]
            half = len(spans) // 2
            return self._ask_batch(kind, spans[:half]) + self._ask_batch(kind, spans[half:])
        ends = np.cumsum([end - start for start, end in bounds])
        if len(payload) != 4 * ends[-1]:
            raise self._session.failure("protocol", "the jail sent too few or too many numbers")
        numbers = np.frombuffer(payload, dtype="<f4").astype(np.float64)
        return [row if np.isfinite(row).all() else None for row in np.split(numbers, ends[:-1])]


@contextlib.contextmanager
def open_candidate(folder: RunFolder, order: Order) -> Iterator[Candidate]:
    """Load the model in a fresh jail, which shares nothing writable with any other."""
    subject = order.subject
    shared = {}
    if isinstance(subject, Submitted):
        index = open_checkpoint(folder.checkpoint)
        shared = {
            "checkpoint": folder.checkpoint,
            "default_tokenizer.json": folder.default_tokenizer,
        }
    with open_session(folder, order, "exam", shared) as (session, paths):
        session.enter("rebuild", order.timeouts.build_s)
        if isinstance(subject, Submitted):
            data = (folder.checkpoint / TOKENIZER_FILE).read_bytes()
            tokenizer = Tokenizer.restore(data, index.tokenizer)
            context = plain_context(subject, paths)
            session.send("rebuild", {"ctx": context, "paths": paths, "index": index.model_dump()})
        else:
            session.send("pretrained", {"paths": paths})
            export, payload = session.expect(claims.TokenizerExport)
            tokenizer = Tokenizer(bytes(payload), source="tree", eos_token_id=export.eos_token_id)
        loaded, _ = session.expect(claims.Loaded)
        session.enter("battery", order.timeouts.exam_s)
        yield Candidate(session, tokenizer, loaded.max_context)
