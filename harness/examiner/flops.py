"""What a token of training is charged. A figure from the jail can raise that, never lower it."""

import statistics
from collections.abc import Sequence

from harness.protocol.claims import Built, TensorSpec
from harness.protocol.frames import VOCAB_PADDING
from harness.protocol.report import Flops

MAX_SPREAD = 0.15
"""Counts that vary more than this, as a share of their mean, are charged at their highest."""


def tensor_floor(tensors: Sequence[TensorSpec], vocab_size: int, unread: int = 0) -> float:
    """Six FLOPs for each stored element, but for those of tables, which are only looked up.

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
