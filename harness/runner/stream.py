"""`ctx["train_stream"]`: a client of the examiner's meter."""

import operator
import time
from functools import cached_property
from typing import Any, Self

import torch

from harness.protocol.frames import MAX_BATCH_ROWS
from harness.runner.entry import Context
from harness.runner.link import Link


class BudgetExhausted(Exception):
    """A cap was reached. Letting it leave `train` is a normal end."""

    def __init__(self, cap: str, spent: float, limit: float) -> None:
        super().__init__(cap, spent, limit)
        self.cap, self.spent, self.limit = cap, spent, limit


class TrainStream:
    """An endless iterator of (input_ids, labels), each (batch_size, seq_len), on `device`.

    Set `batch_size` or `device` at any time. The counters are copies of the examiner's.
    """

    def __init__(self, link: Link, ctx: Context) -> None:
        self.batch_size: int = ctx["batch_size"]
        self.device: str | torch.device = ctx["device"]
        self.seq_len: int = ctx["seq_len"]
        self.seed: int = ctx["seed"]
        self.flops_cap: float = ctx["train_flops_cap"]
        self.tokens_seen = self.bytes_seen = self.batches_yielded = 0
        self.flops_per_token = self.flops_spent = self.spend_fraction = 0.0
        self.binding_cap = "none"
        self._tok = ctx["tokenizer"]
        self._link = link
        self._sample_path = ctx["dataset_path"]
        self._budget: dict[str, Any] = {}
        self._started = time.monotonic()

    @cached_property
    def _texts(self) -> list[str]:
        """The advertised sample of train rows."""
        import pyarrow.parquet

        with pyarrow.parquet.ParquetFile(self._sample_path) as file:
            return list(file.read(use_threads=False).column("text").to_pylist())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[torch.Tensor, torch.Tensor]:
        rows = operator.index(self.batch_size)
        if not 1 <= rows <= MAX_BATCH_ROWS:
            raise ValueError(f"stream.batch_size is {rows}; it must be 1 to {MAX_BATCH_ROWS}")
        payload = self._ask("batch", rows=rows)
        ids = torch.frombuffer(payload, dtype=torch.int32).view(rows, -1).to(self.device).long()
        return ids[:, :-1].contiguous(), ids[:, 1:].contiguous()

    next_batch = __next__

    def guard(self) -> None:
        """Raise BudgetExhausted if a cap has been reached."""
        self._ask("guard")

    def wall_s(self) -> float:
        return time.monotonic() - self._started

    def budget_report(self) -> dict[str, Any]:
        return {**self._budget, "wall_s": self.wall_s()}

    def mirror(self, budget: dict[str, Any]) -> None:
        self._budget = budget
        self._started = time.monotonic() - budget["wall_s"]
        self.tokens_seen, self.bytes_seen = budget["tokens_seen"], budget["bytes_seen"]
        self.batches_yielded, self.binding_cap = budget["steps"], budget["binding_cap"]
        self.flops_per_token, self.flops_spent = budget["flops_per_token"], budget["flops_attested"]
        self.spend_fraction = budget["spend_fraction"]

    def _ask(self, kind: str, **fields: int) -> bytearray:
        reply, payload = self._link.ask(kind, b"", **fields)
        self.mirror(reply["budget"])
        if reply["exhausted"]:
            raise BudgetExhausted(**reply["exhausted"])
        return payload
