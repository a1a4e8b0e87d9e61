"""The model under examination, as seen from outside its jail: token ids go in, numbers come out.

`Candidate` cuts spans of tokens to the model's context, and sends them in batches with little
padding. Miner code produces the replies, so each is only a claim, and is kept for the causality
check.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from harness.examiner.session import Session, Starting, start_session
from harness.examiner.tokenizer import Tokenizer
from harness.examiner.train.building import plain_context
from harness.examiner.train.checkpoint import open_checkpoint, read_index
from harness.protocol import claims
from harness.protocol.layout import TOKENIZER_FILE, RunFolder
from harness.protocol.message import Message
from harness.protocol.order import Order, Submitted
from harness.protocol.precision import Precision
from harness.protocol.report import CheckpointIndex

FINAL_WEIGHTS = ""
"""Names the checkpoint's weights. A snapshot's weights are named by its folder."""
MAX_LOGPROB = 1e-4
"""Rounding may put a log-probability this far above zero, and no further."""

Numbers = NDArray[np.float64]
Found = TypeVar("Found")


@dataclass(frozen=True)
class Span:
    """Token ids, of which those from `start` on are scored, each given all before it."""

    ids: Sequence[int]
    start: int
    marked: Sequence[int] = ()
    """Scored tokens that are also reported apart, counted from `start`."""


@dataclass(frozen=True)
class Claimed:
    """The log-probabilities that the jail claimed for a span's scored tokens."""

    span: Span
    logprobs: Numbers
    checkable: Sequence[int]
    """The indexes into `logprobs` that the causality check draws from."""
    weights: str = FINAL_WEIGHTS


def windows(span: Span, width: int | None) -> list[Span]:
    """Cut context from the left to fit `width` inputs. A longer answer is scored in pieces."""
    if span.start >= len(span.ids):
        return []
    if width is None or len(span.ids) - 1 <= width:
        return [span]
    pieces, start = [], span.start
    while start < len(span.ids):
        end = min(len(span.ids), max(width + 1, start + (width + 1) // 2))
        first = max(0, end - width - 1)
        pieces.append(Span(span.ids[first:end], start - first))
        start = end
    return pieces


def asking_next(prefix: Sequence[int], width: int | None) -> Span:
    """Return the span that asks for the token after `prefix`. A 0 holds that token's place."""
    [span] = windows(Span([*prefix, 0], len(prefix)), width)
    return span


@dataclass(frozen=True, kw_only=True)
class Batching:
    most_tokens: int
    enough_tokens: int
    """A batch this large keeps the device busy, so it takes only rows that need little padding."""
    least_fill: float
    longest_packed: float
    """A CPU has a limit because a mask that outgrows its memory ends the jail."""


ON_CPU = Batching(most_tokens=2048, enough_tokens=512, least_fill=0.95, longest_packed=8192)
ON_GPU = Batching(most_tokens=16_384, enough_tokens=8192, least_fill=0.8, longest_packed=np.inf)


def batches(lengths: Sequence[int], rule: Batching) -> list[list[int]]:
    """Group indexes by length, longest first in a batch. Short batches lead, in case time ends."""
    found: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda each: -lengths[each]):
        width = lengths[found[-1][0]] if found else 0
        tokens = width * len(found[-1]) if found else 0
        is_wanted = tokens < rule.enough_tokens or lengths[index] >= rule.least_fill * width
        if found and is_wanted and tokens + width <= rule.most_tokens:
            found[-1].append(index)
        else:
            found.append([index])
    return found[::-1]


class Candidate:
    """A model in its jail. A span that it fails on gets None, without failing the whole batch."""

    def __init__(
        self,
        session: Session,
        tokenizer: Tokenizer,
        loaded: claims.Loaded,
        indexes: Mapping[str, CheckpointIndex] = {},
    ) -> None:
        self.tokenizer = tokenizer
        self.gpu_type, self.max_context = loaded.gpu_type, loaded.max_context
        self.shortcuts = set(loaded.shortcuts)
        self.precision: Precision = "bf16" if loaded.rounds else "fp32"
        self.positions = self.head_positions = self.check_positions = 0
        self.deadline: float | None = None
        """The monotonic time after which no further batch is sent."""
        self.on_progress: Callable[[int, int], None] = lambda done, total: None
        self.is_alive = True
        self.first_error: str | None = None
        """The first traceback that left a request unanswered, even after every fallback."""
        self._last_error = ""
        self.session = session
        self._indexes = indexes
        self._weights: str | None = FINAL_WEIGHTS
        self._claims: list[Claimed] = []
        self.batching = ON_GPU if loaded.gpu_type else ON_CPU
        self._ran_out_of_memory = False
        self._most_tokens = self.batching.most_tokens
        self._continued: list[int] = []

    def logprobs(
        self, spans: Sequence[Span], known: Mapping[int, Numbers] = {}
    ) -> list[Numbers | None]:
        """Return the log-probabilities of each span's scored tokens, asking unless `known`."""
        width = self.max_context
        pieces = [[] if at in known else windows(span, width) for at, span in enumerate(spans)]
        answers = iter(self.ask_plainly([window for parts in pieces for window in parts]))
        joined: list[Numbers | None] = []
        for at, (span, parts) in enumerate(zip(spans, pieces, strict=True)):
            found = [answer for _ in parts if (answer := next(answers)) is not None]
            if at in known:
                found, parts = [known[at]], [span]
            if found and len(found) == len(parts) and max(map(np.max, found)) <= MAX_LOGPROB:
                whole = np.minimum(np.concatenate(found), 0)
                self._claims.append(Claimed(span, whole, range(len(whole)), self._weights or ""))
                joined.append(whole)
            else:
                joined.append(None)
        return joined

    def take_claims(self) -> list[Claimed]:
        """Return and forget every answer that `logprobs` has given since the last call."""
        taken, self._claims = self._claims, []
        return taken

    def logprob_from_prefix(self, prefix: Sequence[int], token: int) -> float | None:
        """Return the log-probability of `token` after `prefix`, without showing it to the jail."""
        found = self.distribution(prefix)
        if found is None or token >= len(found) or not np.isfinite(found[token]):
            return None
        return float(found[token])

    def distribution(self, prefix: Sequence[int]) -> Numbers | None:
        """Return every next token's log-probability, normalised here. Some may not be finite."""
        payload = self._exchange("logits", [asking_next(prefix, self.max_context)])
        if not payload or len(payload) % 4:
            return None
        with np.errstate(all="ignore"):
            logits = np.frombuffer(payload, dtype="<f4").astype(np.float64)
            logits -= logits.max()
            logits -= np.log(np.exp(logits).sum())
        return logits

    def use_weights(self, name: str) -> bool:
        """Load a snapshot or the checkpoint into the model, and return whether that worked."""
        if name != self._weights:
            place = {"shared": "snapshots" if name else "checkpoint", "folder": name}
            loaded = self.call("swap_weights", {**place, "index": self._indexes[name].model_dump()})
            self._weights = None if loaded is None else name
            if loaded is None:
                self.give_up()
        return name == self._weights

    def call(
        self, kind: str, fields: Mapping[str, object], payload: bytes = b""
    ) -> bytearray | None:
        """Call a handler of the runner and return its reply, or None if the handler raised."""
        self.is_alive = False  # until it has replied
        self.session.send(kind, fields, payload)
        claim: Message
        claim, reply = self.session.expect(claims.Answered, claims.Unanswered)
        self.is_alive = True
        if isinstance(claim, claims.Unanswered):
            self._ran_out_of_memory, self._last_error = claim.out_of_memory, claim.error
            return None
        assert isinstance(claim, claims.Answered)
        self.head_positions += claim.head
        return reply

    def give_up(self) -> None:
        """Note that the last error leaves a request unanswered."""
        self.first_error = self.first_error or self._last_error

    @property
    def out_of_time(self) -> bool:
        return self.deadline is not None and time.monotonic() > self.deadline

    def next_tokens(self, prefixes: Sequence[Sequence[int]]) -> list[int | None]:
        """Return the most likely token after each prefix."""
        spans = [asking_next(prefix, self.max_context) for prefix in prefixes]
        vocab_size = self.tokenizer.report.vocab_size
        return [
            int(answer[0]) if answer is not None and 0 <= answer[0] < vocab_size else None
            for answer in self.ask_plainly(spans, "argmax")
        ]

    def next_token_cached(self, prefix: list[int]) -> int | None:
        """Return the most likely next token. Extending the last prefix costs one position."""
        if self.out_of_time:
            return None
        if len(prefix) <= (self.max_context or len(prefix)):
            continues = len(prefix) > 1 and prefix[:-1] == self._continued
            new = np.array(prefix[-1:] if continues else prefix, dtype=np.int32)
            self.positions += len(new)
            payload = self.call("continue", {"continues": continues}, new.tobytes())
            self._continued = [] if payload is None else prefix
            if payload is not None and (found := self.split(payload, [1])[0]) is not None:
                return int(found[0]) if 0 <= found[0] < self.tokenizer.report.vocab_size else None
        return self.next_tokens([prefix])[0]

    @contextlib.contextmanager
    def checking(self) -> Iterator[None]:
        """Count the positions that the block computes as a check, and not as part of the exam."""
        body, head = self.positions, self.head_positions
        yield
        self.check_positions += self.positions - body
        self.positions, self.head_positions = body, head

    def ask_plainly(self, spans: Sequence[Span], kind: str = "logprobs") -> list[Numbers | None]:
        """Ask about each span in a row of its own. Each span must fit the model's context."""

        def ask(batch: Sequence[int]) -> list[Numbers | None] | None:
            some = [spans[index] for index in batch]
            if (payload := self._exchange(kind, some)) is None:
                if len(batch) == 1:
                    self.give_up()
                return None
            return self.split(payload, [len(span.ids) - span.start for span in some])

        return self.in_batches([len(span.ids) - 1 for span in spans], ask)

    def in_batches(
        self, lengths: Sequence[int], ask: Callable[[Sequence[int]], Sequence[Found] | None]
    ) -> list[Found | None]:
        """Ask in batches, halving any that fails. Running out of memory shrinks later ones too."""
        answers: list[Found | None] = [None] * len(lengths)
        pending, done = batches(lengths, self.batching)[::-1], 0
        while pending and not self.out_of_time:
            batch = pending.pop()
            tokens, half = len(batch) * lengths[batch[0]], len(batch) // 2
            is_asked = not half or tokens <= self._most_tokens
            if is_asked and (found := ask(batch)) is not None:
                for index, answer in zip(batch, found, strict=True):
                    answers[index] = answer
            elif half:
                if is_asked and self._ran_out_of_memory:
                    self._most_tokens = tokens // 2
                pending += [batch[half:], batch[:half]]
                continue
            done += len(batch)
            self.on_progress(done, len(lengths))
        return answers

    def split(self, payload: bytearray, sizes: Sequence[int]) -> list[Numbers | None]:
        """Split a reply into arrays of these sizes, with None for any that is not all finite."""
        ends = np.cumsum(sizes)
        if len(payload) != 4 * ends[-1]:
            raise self.session.failure("protocol", "the jail sent too few or too many numbers")
        numbers = np.frombuffer(payload, dtype="<f4").astype(np.float64)
        return [row if np.isfinite(row).all() else None for row in np.split(numbers, ends[:-1])]

    def _exchange(self, kind: str, spans: Sequence[Span]) -> bytearray | None:
        """Send spans, the longest first, padded on the right."""
        ids = np.zeros((len(spans), len(spans[0].ids)), dtype=np.int32)
        for row, span in zip(ids, spans, strict=True):
            row[: len(span.ids)] = span.ids
        bounds = [(span.start, len(span.ids)) for span in spans]
        self.positions += ids.size - len(spans)
        return self.call(kind, {"bounds": bounds}, ids.tobytes())


def exam_jail(folder: RunFolder, order: Order, *, keeps_log: bool = True) -> Starting:
    """Return a fresh jail for the model, which shares nothing writable with any other."""
    shared = {}
    if isinstance(order.subject, Submitted):
        weights = {"checkpoint": folder.checkpoint, "snapshots": folder.snapshots}
        shared = {name: path for name, path in weights.items() if path.exists()}
        for path in shared.values():
            path.chmod(0o755)
        shared["default_tokenizer.json"] = folder.default_tokenizer
    return start_session(folder, order, "exam", shared, keeps_log=keeps_log)


@contextlib.contextmanager
def open_candidate(
    folder: RunFolder, order: Order, jail: Starting | None = None
) -> Iterator[Candidate]:
    """Load the model in an `exam_jail`."""
    subject, indexes = order.subject, {}
    if isinstance(subject, Submitted):
        indexes = {path.name: read_index(path) for path in folder.snapshots.glob("*")}
        indexes[FINAL_WEIGHTS] = index = open_checkpoint(folder.checkpoint)
    with jail or exam_jail(folder, order) as session:
        session.wait_until_ready()
        session.enter("rebuild", order.timeouts.build_s)
        if isinstance(subject, Submitted):
            data = (folder.checkpoint / TOKENIZER_FILE).read_bytes()
            tokenizer = Tokenizer.restore(data, index.tokenizer)
            context = plain_context(subject, session.paths)
            session.send("rebuild", {"ctx": context, "index": index.model_dump()})
        else:
            session.send("pretrained")
            export, payload = session.expect(claims.TokenizerExport)
            ends = export.model_dump(include={"eos_token_id", "bos_token_id"})
            tokenizer = Tokenizer(bytes(payload), source="tree", **ends)
        loaded, _ = session.expect(claims.Loaded)
        session.require_gpu(order, loaded.gpu_type)
        session.enter("battery", order.timeouts.exam_s)
        yield Candidate(session, tokenizer, loaded, indexes)
