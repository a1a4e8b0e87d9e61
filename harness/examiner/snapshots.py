"""Weight snapshots during training, from which the learning curve is later measured."""

import time

from harness.examiner.checkpoint import receive_checkpoint
from harness.examiner.meter import Meter
from harness.examiner.session import Session
from harness.examiner.tokenizer import Tokenizer
from harness.protocol import claims
from harness.protocol.layout import RunFolder
from harness.protocol.order import Order, Submitted
from harness.protocol.report import Budget, Snapshots

SPACED = 9
"""Log-spaced snapshots. One at the start, one at half the FLOPs and the checkpoint make 12."""
FREE_S, FREE_BYTES_PER_S = 2.0, 100e6
"""What a snapshot may take off the clock. No more, or a slow one would be free training time."""


class Snapshotter:
    def __init__(self, folder: RunFolder, order: Order, meter: Meter, tokenizer: Tokenizer) -> None:
        assert isinstance(order.subject, Submitted)
        self._folder, self._order, self._meter, self._tokenizer = folder, order, meter, tokenizer
        self._wanted = order.subject.snapshots
        self._taken: list[Budget] = []
        self._steps: set[int] | None = None
        self._past_half = False

    def take_if_due(self, session: Session, rows: int) -> None:
        """Called when the jail asks for a batch of `rows`, so between two of its steps."""
        budget = self._meter.budget()
        if not self._wanted or not self._is_due(budget, rows):
            return
        started = time.monotonic()
        session.send("snapshot")
        weights, _ = session.expect(claims.Weights)
        destination = self._folder.snapshot(len(self._taken))
        receive_checkpoint(session, weights, destination, self._order, self._tokenizer)
        self._taken.append(budget)
        allowed_s = FREE_S + sum(tensor.size for tensor in weights.tensors) / FREE_BYTES_PER_S
        pause_s = min(time.monotonic() - started, allowed_s)
        self._meter.discount(pause_s)
        session.extend(pause_s)

    def finish(self, final: Budget) -> None:
        if self._wanted:
            Snapshots(taken=self._taken, final=final).write(self._folder.snapshot_list)

    def _is_due(self, budget: Budget, rows: int) -> bool:
        if self._meter.stop_after:
            return not self._taken
        if self._steps is None:  # log-spaced up to where the first batch size would end the run
            step_flops = max(1.0, rows * self._meter.seq_len * budget.flops_per_token)
            last = min(budget.steps_cap, budget.flops_cap / step_flops)
            self._steps = {0, *(round(last ** (n / SPACED)) for n in range(SPACED))}
        reaches_half = budget.spend_fraction >= 0.5 and not self._past_half
        self._past_half |= reaches_half
        return reaches_half or budget.steps in self._steps
