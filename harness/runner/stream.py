"""`ctx["train_stream"]`: a client of the examiner's meter."""

import operator
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import torch

from harness.protocol.frames import MAX_BATCH_ROWS
from harness.runner.entry import Context
from harness.runner.link import Link

COUNTERS = {
    "tokens_seen": "tokens_seen",
    "bytes_seen": "bytes_seen",
    "batches_yielded": "steps",
    "flops_per_token": "flops_per_token",
    "flops_spent": "flops_attested",
    "spend_fraction": "spend_fraction",
}
"""The stream's name for each, and the meter's."""


class BudgetExhausted(Exception):
    """A cap was reached. Letting it leave `train` is a normal end."""

    def __init__(self, cap: str, spent: float, limit: float) -> None:
        super().__init__(cap, spent, limit)
        self.cap, self.spent, self.limit = cap, spent, limit


class TrainStream:
    """An endless iterator of (input_ids, labels), each (batch_size, seq_len), on `device`.

    Set `batch_size` or `device` at any time. The counters are copies of the examiner's.
    Writing to one changes nothing that is charged; it is noted as a claim.
    """

    def __init__(self, link: Link, ctx: Context) -> None:
        self.batch_size: int = ctx["batch_size"]
        self.device: str | torch.device = ctx["device"]
        self.seq_len: int = ctx["seq_len"]
        self.seed: int = ctx["seed"]
        self.flops_cap: float = ctx["train_flops_cap"]
        self.claims: dict[str, object] = {}
        vars(self).update(dict.fromkeys(COUNTERS, 0))
        self.binding_cap = "none"
        self.send_snapshot: Callable[[], None] = lambda: None
        self._tok = ctx["tokenizer"]
        self._link = link
        self._sample_path = ctx["dataset_path"]
        self._budget: dict[str, Any] = {}
        self._started = time.monotonic()

    def __setattr__(self, name: str, value: object) -> None:
        if name in COUNTERS and value != vars(self)[name]:
            self.claims[name] = value
        super().__setattr__(name, value)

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
        self.binding_cap = budget["binding_cap"]
        vars(self).update({name: budget[metered] for name, metered in COUNTERS.items()})

    def _ask(self, kind: str, **fields: int) -> bytearray:
        with self._link.lock:
            reply, payload = self._link.ask(kind, b"", **fields)
            if reply["kind"] == "snapshot":
                self.send_snapshot()
                reply, payload = self._link.listen()
        self.mirror(reply["budget"])
        if reply["exhausted"]:
            raise BudgetExhausted(**reply["exhausted"])
        return payload
