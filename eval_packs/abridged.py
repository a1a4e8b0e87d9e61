"""A little of each part of an exam, for a rehearsal. Its grades mean nothing as a score."""

from collections import Counter
from dataclasses import dataclass

from eval_packs.key import Key
from harness.protocol.exam import Curve, Exam, Request
from harness.protocol.trials import Timing, Workload


@dataclass(frozen=True, kw_only=True)
class Abridgement:
    items: int
    """For each task. G5 keeps one question at each length instead."""
    texts: int
    """Held-out texts, and again for each point of the learning curve."""
    timed: Workload | None = None
    """Replaces G7's workloads."""


def abridge(exam: Exam, key: Key, kept: Abridgement) -> tuple[Exam, Key]:
    heldout = key.heldout[: kept.texts]
    ids = {text.id for text in heldout} | {*key.trials.values()}
    asked: Counter[tuple[str, object]] = Counter()
    for entry in key.entries:
        asked[kind := (entry.group, entry.length or entry.task)] += 1
        if asked[kind] <= (1 if entry.group == "g5" else kept.items):
            ids.add(entry.id)
    requests = [_shorten(request, kept) for request in exam.requests if request.id in ids]
    parts = {
        "entries": [entry for entry in key.entries if entry.id in ids],
        "heldout": heldout,
        "curve_bytes": key.curve_bytes[: kept.texts],
    }
    return exam.model_copy(update={"requests": requests}), key.model_copy(update=parts)


def _shorten(request: Request, kept: Abridgement) -> Request:
    if isinstance(request, Curve):
        return request.model_copy(update={"texts": request.texts[: kept.texts]})
    if isinstance(request, Timing) and kept.timed:
        return request.model_copy(update={"throughput": kept.timed, "latency": []})
    return request
