"""The meter, which serves every training batch and charges it to the run's budget.

A jail has no copy of the corpus, so it must ask the examiner for each batch. The meter counts the
steps, tokens and time out of miner code's reach, and serves nothing once a cap is reached. FLOPs
are the tokens served times a cost per token. The jail's own figures can raise either number, and
never lower it: the cost is at least what the tensors' shapes imply, and a token that the jail
counts through the model twice is charged twice.
"""

import itertools
import os
import random
import statistics
import time
from array import array
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import BinaryIO, Literal

import numpy as np
from numpy.typing import NDArray

from harness.examiner.tokenizer import Tokenizer
from harness.protocol.claims import Built, TensorSpec
from harness.protocol.frames import VOCAB_PADDING
from harness.protocol.message import MAX_WHOLE
from harness.protocol.order import TrainingBudget
from harness.protocol.report import Budget, Cap, Flops, RunFailed

MAX_BARREN_DOCUMENTS = 1000
CHARS_AHEAD_PER_TOKEN, MOST_CHARS_AHEAD = 16, 1 << 22
"""How much text is tokenised at once, for each token of a batch: about four batches' worth."""
MAX_SPREAD = 0.15
"""FLOP counts that vary more than this share of their mean are charged at their highest."""


class Documents:
    """The training documents, spooled to disk so that each costs only 16 bytes of memory."""

    def __init__(self, texts: Iterable[str], spool: BinaryIO) -> None:
        self._spool = spool
        self._offsets = array("q", [0])
        for text in texts:
            self._offsets.append(self._offsets[-1] + spool.write(text.encode()))
        spool.flush()

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def read(self, index: int) -> str:
        start, end = self._offsets[index], self._offsets[index + 1]
        return os.pread(self._spool.fileno(), end - start, start).decode()

    def shuffled(self, seed: int) -> Iterator[str]:
        """Yield every document once an epoch, for ever, in the order that the recipe fixes."""
        for epoch in itertools.count():
            order = array("q", range(len(self)))
            random.Random(seed + epoch).shuffle(order)
            yield from map(self.read, order)


class Feed:
    """Tokenises documents in their order, a lot at a time, with the next lot under way."""

    def __init__(self, texts: Iterator[str], tokenizer: Tokenizer) -> None:
        self._texts, self._tokenizer = texts, tokenizer
        self._thread = ThreadPoolExecutor(1)
        self._lots: deque[tuple[list[str], Future[list[list[int]]]]] = deque()
        self._ready: deque[tuple[str, list[int]]] = deque()

    def next_document(self, lot_chars: int) -> tuple[str, list[int]]:
        """Return a text and its tokens, which end with the tokenizer's end of text."""
        if not self._ready:
            while len(self._lots) < 2:
                texts, chars = [], 0
                while chars < lot_chars:
                    texts.append(next(self._texts))
                    chars += 1 + len(texts[-1])
                self._lots.append((texts, self._thread.submit(self._tokenizer.encode_all, texts)))
            texts, encoded = self._lots.popleft()
            self._ready.extend(zip(texts, encoded.result(), strict=True))
        (text, ids), eos = self._ready.popleft(), self._tokenizer.report.eos_token_id
        return text, ids if eos is None else [*ids, eos]


@dataclass(frozen=True)
class Exhausted:
    cap: Cap
    spent: float
    limit: float


class Meter:
    """Serves and counts batches. Its wall clock starts when it is made, before `build_model`."""

    def __init__(
        self,
        texts: Iterator[str],
        tokenizer: Tokenizer,
        plan: TrainingBudget,
        stop_after: int | None = None,
    ) -> None:
        self.flops_per_token = 0.0
        """The cost of a token in a row that is no longer than the plan's."""
        self.attention_flops = 0.0
        """What each position beyond the plan's length adds to the cost of a token."""
        self.seq_len = plan.seq_len
        """The length of the rows that are asked for now."""
        self.stop_after = stop_after
        self.tokens_passed = 0
        """The tokens that went through the model with gradients, by the jail's count."""
        self.longest_row = 0
        self.token_counts = np.zeros(tokenizer.report.vocab_size, dtype=np.int64)
        self._feed, self._plan = Feed(texts, tokenizer), plan
        self._ids = np.empty(0, dtype=np.int32)
        self._bytes = np.empty(0)  # each pending token's even share of its document's bytes
        self._steps = self._tokens = self._rows = 0
        self._bytes_seen = self._surcharge = 0.0
        self._drawn_at_s: list[float] = []
        self._binding_cap: Cap | Literal["none"] = "none"
        self._started = time.monotonic()
        self._stopped: float | None = None

    @property
    def wall_s(self) -> float:
        return (self._stopped or time.monotonic()) - self._started

    @property
    def step_s(self) -> float:
        """The mean time from a draw to the next, or to the end, over the later half of them."""
        later = self._drawn_at_s[len(self._drawn_at_s) // 2 :]
        return (self.wall_s - later[0]) / len(later) if later else 0.0

    @property
    def _flops(self) -> float:
        charged = max(self._tokens, self.tokens_passed)
        return charged * self.flops_per_token + self._surcharge * self._repeats

    @property
    def _repeats(self) -> float:
        """How often each token that was served has been trained on, and at least once."""
        return max(1.0, self.tokens_passed / self._tokens) if self._tokens else 1.0

    @property
    def _extra_per_token(self) -> float:
        return self.attention_flops * max(0, self.seq_len - self._plan.seq_len)

    def discount(self, seconds: float) -> None:
        """Take time that the examiner spent off the miner's clock."""
        self._started += seconds

    def stop(self) -> None:
        """Stop the clock, and note any cap that the loop reached without drawing past it."""
        self._stopped = time.monotonic()
        self.check(self._rows)

    def check(self, rows: int = 0) -> Exhausted | None:
        """Return the first cap that is reached, or that a batch of `rows` would pass."""
        plan, flops = self._plan, self._flops
        next_flops = max(1, rows * self.seq_len) * (self.flops_per_token + self._extra_per_token)
        most_steps = min(plan.max_train_steps, self.stop_after or plan.max_train_steps)
        if self._steps >= most_steps:
            found = Exhausted("steps", self._steps, most_steps)
        elif flops + next_flops * self._repeats > plan.train_flops_cap:
            found = Exhausted("flops", flops, plan.train_flops_cap)
        elif self.wall_s >= plan.train_hours_cap * 3600:
            found = Exhausted("wall", self.wall_s, plan.train_hours_cap * 3600)
        else:
            return None
        if self._binding_cap == "none":
            self._binding_cap = found.cap
        return found

    def prefetch(self, rows: int) -> None:
        """Gather enough tokens for a batch. Called while the jail is busy with the one before."""
        ids, shares, held = [self._ids], [self._bytes], len(self._ids)
        lot_chars = min(CHARS_AHEAD_PER_TOKEN * rows * self.seq_len, MOST_CHARS_AHEAD)
        barren = 0
        while held < rows * (self.seq_len + 1):
            text, encoded = self._feed.next_document(lot_chars)
            barren = 0 if encoded else barren + 1
            if barren > MAX_BARREN_DOCUMENTS:
                raise RunFailed("tokenizer", "bad_tokenizer", "it makes no tokens of the corpus")
            if encoded:
                ids.append(np.array(encoded, dtype=np.int32))
                shares.append(np.full(len(encoded), len(text.encode()) / len(encoded)))
                held += len(encoded)
        if len(ids) > 1:
            self._ids, self._bytes = np.concatenate(ids), np.concatenate(shares)

    def serve(self, rows: int) -> NDArray[np.int32]:
        """Charge for and return fresh tokens, (rows, seq_len + 1): inputs and shifted labels."""
        self.prefetch(rows)
        count = rows * (self.seq_len + 1)
        batch, self._ids = self._ids[:count].reshape(rows, -1), self._ids[count:]
        shares, self._bytes = self._bytes[:count].reshape(rows, -1), self._bytes[count:]
        self._steps += 1
        self._rows = rows
        self._tokens += rows * self.seq_len
        self._surcharge += rows * self.seq_len * self._extra_per_token
        self.longest_row = max(self.longest_row, self.seq_len)
        self._drawn_at_s.append(self.wall_s)
        self._bytes_seen += float(shares[:, 1:].sum())
        np.add.at(self.token_counts, batch[:, 1:], 1)
        return batch

    def budget(self) -> Budget:
        flops = self._flops
        return Budget(
            steps=self._steps,
            steps_cap=self._plan.max_train_steps,
            tokens_seen=self._tokens,
            tokens_passed=min(self.tokens_passed, MAX_WHOLE),
            bytes_seen=round(self._bytes_seen),
            bytes_per_token=self._bytes_seen / max(1, self._tokens),
            flops_per_token=self.flops_per_token + self._surcharge / max(1, self._tokens),
            flops_attested=flops,
            flops_cap=self._plan.train_flops_cap,
            spend_fraction=flops / self._plan.train_flops_cap,
            wall_s=self.wall_s,
            wall_cap_s=self._plan.train_hours_cap * 3600,
            binding_cap=self._binding_cap,
        )


def tensor_floor(tensors: Sequence[TensorSpec], vocab_size: int, unread: int = 0) -> float:
    """Return the least cost of a token: six FLOPs for each element outside the lookup tables.

    Shapes alone show an input embedding that is not also the head. Any other table is known only
    from the preflight, which counts its `unread` elements. One matrix of the vocabulary's size is
    always charged, as the head. Experts that a token does not visit are charged too: nothing
    outside the jail can tell.
    """
    tables = sorted(
        tensor.elements
        for tensor in tensors
        if len(tensor.shape) == 2 and 0 <= tensor.shape[0] - vocab_size < VOCAB_PADDING
    )
    total = sum(tensor.elements for tensor in tensors)
    looked_up = max(tables[-2] if len(tables) > 1 else 0, min(unread, total - sum(tables[:1])))
    return 6.0 * (total - looked_up)


def estimate(built: Built, *, vocab_size: int, gap_max: float, unread: int = 0) -> Flops:
    counts, counted = built.counted_flops, None
    if any(counts):
        uneven = statistics.pstdev(counts) > MAX_SPREAD * statistics.fmean(counts)
        counted = max(counts) if uneven else statistics.median(counts)
    analytic = built.analytic_flops
    return Flops(
        floor=tensor_floor(built.tensors, vocab_size, unread),
        analytic=analytic,
        counted=counted,
        estimator="analytic_fallback" if counted is None else "counted",
        analytic_gap_exceeded=counted is not None and abs(counted - analytic) > gap_max * analytic,
    )
