"""`ctx["train_stream"]`: a client of the examiner's meter."""

import operator
import os
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Self

import torch
from torch.utils.data import IterableDataset, get_worker_info

from harness.protocol.frames import MAX_BATCH_ROWS, MAX_BATCH_TOKENS, MAX_SEQ_LEN
from harness.runner import passes
from harness.runner.entry import Context
from harness.runner.link import Header, Link
from harness.runner.relay import own_link
from harness.runner.weights import Weights

COUNTERS = {
    "tokens_seen": "tokens_seen",
    "bytes_seen": "bytes_seen",
    "batches_yielded": "steps",
    "flops_per_token": "flops_per_token",
    "flops_spent": "flops_attested",
    "spend_fraction": "spend_fraction",
}
"""Maps each counter's name on the stream to its name in the meter's budget."""
WHOSE_WEIGHTS = (
    "this process is neither the one that called `train` nor a DataLoader worker, so the stream "
    "cannot tell whose weights the learning curve is to show. Before it draws, call "
    "stream.follow(model) if it trains a model of its own, or stream.follow(None) if it only loads"
)

Batch = tuple[torch.Tensor, torch.Tensor]


class BudgetExhausted(Exception):
    """A cap was reached. Letting it leave `train` is a normal end.

    A DataLoader raises its worker's exception again from the text alone, hence the defaults.
    """

    def __init__(self, cap: str, spent: float = 0, limit: float = 0) -> None:
        super().__init__(cap, spent, limit)
        self.cap, self.spent, self.limit = cap, spent, limit


class TrainStream(IterableDataset[Batch]):
    """An endless iterator of (input_ids, labels), each (batch_size, seq_len), on `device`.

    Set `batch_size`, `seq_len` or `device` at any time. The counters are copies of the examiner's.
    Writing to one changes nothing that is charged; it is noted as a claim. The stream can be
    handed to a worker process, whose draws are metered like any other.
    """

    def __init__(self, ctx: Context) -> None:
        self.batch_size: int = ctx["batch_size"]
        self.device: str | torch.device = ctx["device"]
        self.seq_len: int = ctx["seq_len"]
        self.seed: int = ctx["seed"]
        self.flops_cap: float = ctx["train_flops_cap"]
        self.claims: dict[str, object] = {}
        vars(self).update(dict.fromkeys(COUNTERS, 0))
        self.binding_cap = "none"
        self.has_stepped = False
        """Set in a preflight, once an optimiser has taken a step."""
        self._tok, self._vocab_size = ctx["tokenizer"], ctx["vocab_size"]
        self._sample_path = ctx["dataset_path"]
        self._halves_snapshots = ctx["exam_precision"] == "bf16"
        self._budget: dict[str, Any] = {}
        self._started = time.monotonic()
        self._runner = os.getpid()
        self._followed: dict[int, Weights | None] = {}

    def __setattr__(self, name: str, value: object) -> None:
        if name in COUNTERS and value != vars(self)[name]:
            self.claims[name] = value
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_followed": {}}

    @cached_property
    def _texts(self) -> list[str]:
        """The advertised sample of train rows."""
        import pyarrow.parquet

        with pyarrow.parquet.ParquetFile(self._sample_path) as file:
            return list(file.read(use_threads=False).column("text").to_pylist())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        rows = _within("batch_size", self.batch_size, MAX_BATCH_ROWS)
        length = _within("seq_len", self.seq_len, MAX_SEQ_LEN)
        _within("batch_size * stream.seq_len", rows * length, MAX_BATCH_TOKENS)
        payload = self._ask({"kind": "batch", "rows": rows, "length": length})
        ids = torch.frombuffer(payload, dtype=torch.int32).view(rows, -1)
        device = torch.device("cpu" if get_worker_info() else self.device)
        if device.type == "cuda":  # a copy from pageable memory would wait for the last step
            ids = ids.pin_memory()
        ids = ids.to(device, non_blocking=True).long()
        return ids[:, :-1].contiguous(), ids[:, 1:].contiguous()

    next_batch = __next__

    def batches(self) -> Iterator[Batch]:
        """Yield batches until a cap is reached, and then end as any iterator does."""
        try:
            yield from self
        except BudgetExhausted:
            return

    def follow(self, model: torch.nn.Module | None) -> None:
        """Take the snapshots that this process's draws call for from `model`.

        None leaves them to the process that called `train`, which has its model followed already.
        """
        if model is not None or os.getpid() != self._runner:
            self._followed[os.getpid()] = None if model is None else Weights(model)
        if model is not None:
            passes.watch(model, self._vocab_size)

    def guard(self) -> None:
        """Raise BudgetExhausted if a cap has been reached."""
        self._ask({"kind": "guard"})

    def wall_s(self) -> float:
        return time.monotonic() - self._started

    def budget_report(self) -> dict[str, Any]:
        return {**self._budget, "wall_s": self.wall_s()}

    def mirror(self, budget: dict[str, Any]) -> None:
        self._budget = budget
        self._started = time.monotonic() - budget["wall_s"]
        self.binding_cap = budget["binding_cap"]
        vars(self).update({name: budget[metered] for name, metered in COUNTERS.items()})

    def draw(
        self, request: Header, send_snapshot: Callable[[], None] | None = None
    ) -> tuple[Header, bytearray]:
        """Make one exchange with the meter. The relay calls this for workers."""
        link = own_link()
        assert link is not None
        if self.has_stepped and request["kind"] == "batch":
            request = {**request, "has_stepped": True}
        with link.lock:
            passed = request.get("passed", 0) + passes.take()  # a worker's, and this process's
            reply, payload = link.ask(**{**request, "passed": passed})
            if reply["kind"] == "snapshot":
                send_snapshot() if send_snapshot else self._send_snapshot(link)
                reply, payload = link.listen()
            self.mirror(reply["budget"])
        return reply, payload

    def _send_snapshot(self, link: Link) -> None:
        weights = self._followed[os.getpid()]
        assert weights is not None
        weights.send(link, halved=self._halves_snapshots)
        if os.getpid() != self._runner:
            link.tell("sent")

    def _ask(self, request: Header) -> bytearray:
        if not self._budget:
            raise RuntimeError("the stream serves nothing before `train` is called")
        if (process := os.getpid()) != self._runner:
            if request["kind"] == "batch" and not (process in self._followed or get_worker_info()):
                raise RuntimeError(WHOSE_WEIGHTS)
            request["has_model"] = self._followed.get(process) is not None
        reply, payload = self.draw(request)
        if reply["exhausted"]:
            raise BudgetExhausted(**reply["exhausted"])
        return payload


def _within(name: str, value: int, most: int) -> int:
    if not 1 <= (number := operator.index(value)) <= most:
        raise ValueError(f"stream.{name} is {number}; it must be 1 to {most:,}")
    return number
