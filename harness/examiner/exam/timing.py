"""Times decoding from outside the jail, and checks that what was timed was the real work.

A model could look fast by skipping most of its prompt. So a passage is planted in the first quarter
of each prompt, and then fed to the model token by token. The timing counts only if replacing that
quarter changes the output, and if the model's cache agrees with a plain forward pass.
"""

import contextlib
import random
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from harness.examiner.exam.candidate import Candidate, Numbers
from harness.examiner.gpu_sensor import Sensor, open_sensor, sampling
from harness.protocol.report import RunFailed
from harness.protocol.trials import Timed, Timing, TimingAnswer, Untimed, Workload

MAX_PASSAGE_POOL = 2048
MIN_TOKENS = 4
USABLE_MEMORY = 0.85
AGREEMENT_NATS = 0.1
"""The mean gap in log-probability that is put down to rounding, which is coarse in bf16."""
NOISE_MARGIN = 4
"""Another first quarter must move the output this many times as far as asking again does."""
RAISED = "the model raised an error"

Ids = NDArray[np.int32]


@dataclass(frozen=True)
class Script:
    """Prompts (rows, length), and the passages (rows, steps) to be fed after them."""

    prompts: Ids
    passages: Ids
    contrast: Ids
    """The prompts with a different first quarter, which does not hold the passage."""


class Scripts:
    """Draws scripts from a text. Passages come from a part of it that never serves as filler."""

    def __init__(self, tokens: Sequence[int], rng: random.Random) -> None:
        cut = min(len(tokens) // MIN_TOKENS, MAX_PASSAGE_POOL)
        self._pool, self._filler = np.split(np.array(tokens, dtype=np.int32), [cut])
        self._rng = rng
        self.watched: list[int] = np.unique(self._pool).tolist()
        """Every token that a passage can hold, in ascending order."""

    def draw(self, rows: int, length: int, steps: int) -> Script:
        quarter = length // 4
        prompts = self._cycle(self._filler, rows, length)
        passages = self._cycle(self._pool, rows, steps)
        contrast = np.hstack([self._cycle(self._filler, rows, quarter), prompts[:, quarter:]])
        start = (quarter - steps) // 2
        prompts[:, start : start + steps] = passages
        return Script(prompts, passages, contrast)

    def _cycle(self, tokens: Ids, rows: int, length: int) -> Ids:
        starts = np.array([self._rng.randrange(len(tokens)) for _ in range(rows)])
        cycled: Ids = tokens[(starts[:, None] + np.arange(length)) % len(tokens)]
        return cycled


class _NotTimed(Exception):
    """A workload could not be timed. The message says why."""


def answer_timing(candidate: Candidate, request: Timing) -> TimingAnswer:
    texts = dict.fromkeys(request.texts)  # a repeated text would put passages in the filler
    tokens = [token for text in texts for token in candidate.tokenizer.encode(text)]
    workloads = [request.throughput, *request.latency]
    results: list[Timed | Untimed] = []
    if len(tokens) < MIN_TOKENS:
        results += (Untimed(workload=each, reason="the texts are too short") for each in workloads)
    else:
        with open_sensor(candidate.gpu_type) as sensor:
            bench = _Bench(candidate, sensor, tokens, random.Random(request.id))
            for workload in workloads:
                recall = len(results) == len(request.latency)  # asked of the longest alone
                results.append(bench.attempt(workload, shorter=results[1:], recall=recall))
                candidate.on_progress(len(results), len(workloads))
    return TimingAnswer(throughput=results[0], latency=results[1:])


def predicted_peak(peaks: Mapping[int, int], length: int) -> float:
    """Extrapolate peak memory from the two longest lengths, or from the only length and zero."""
    (before, low), (last, high) = sorted({0: 0, **peaks}.items())[-2:]
    return high + max(0, high - low) / (last - before) * (length - last)


class _Bench:
    def __init__(
        self, candidate: Candidate, sensor: Sensor, tokens: Sequence[int], rng: random.Random
    ) -> None:
        self._candidate, self._sensor, self._rng = candidate, sensor, rng
        self._scripts = Scripts(tokens, rng)
        self._jail_failure: str | None = None

    def attempt(
        self, workload: Workload, *, shorter: Sequence[Timed | Untimed], recall: bool
    ) -> Timed | Untimed:
        try:
            self._check_feasible(workload, shorter)
            if self._call("offers_cache") == b"\1":
                with contextlib.suppress(_NotTimed):  # the plain path remains
                    return self._measure(workload, cached=True, recall=recall)
            return self._measure(workload, cached=False, recall=recall)
        except _NotTimed as error:
            if str(error) == RAISED:
                self._candidate.give_up()
            return Untimed(workload=workload, reason=str(error))
        finally:
            with contextlib.suppress(_NotTimed):
                self._call("release")

    def _check_feasible(self, workload: Workload, shorter: Sequence[Timed | Untimed]) -> None:
        """Skip a workload that would not fit, because running out of memory can end the jail."""
        peaks = {}
        for result in shorter:
            if isinstance(result, Untimed):
                raise _NotTimed(f"skipped after {result.workload.length} tokens: {result.reason}")
            if result.peak_bytes is not None:
                peaks[result.workload.length] = result.peak_bytes
        limit = self._candidate.max_context
        if limit is not None and workload.length > limit:
            raise _NotTimed(f"the model's context ends at {limit} tokens")
        free = self._sensor.free_bytes()
        if peaks and free is not None:
            peak = predicted_peak(peaks, workload.length)
            if peak > USABLE_MEMORY * free:
                raise _NotTimed(f"it would need {peak / 1e9:.1f} GB, with {free / 1e9:.1f} GB free")

    def _measure(self, workload: Workload, *, cached: bool, recall: bool) -> Timed:
        rows, length, steps = workload.rows, workload.length, workload.steps
        if self._candidate.max_context is not None:  # the steps have to fit as well
            length = min(length, self._candidate.max_context - steps)
        # The warm-up has prompts of its own, or remembering it would pass for speed.
        warm_up, script = (self._scripts.draw(rows, length, steps) for _ in range(2))
        self._call("release")
        idle = self._sensor.used_bytes()
        with sampling(self._sensor.used_bytes) as used:
            self._decode(warm_up.prompts, warm_up.passages[:, :1], cached)
            started = time.perf_counter()
            first = self._prefill(script.prompts, cached)
            prefill_s = time.perf_counter() - started
            with sampling(self._sensor.watts) as watts:
                started = time.perf_counter()
                later = self._steps(script.passages, length, cached)
                steps_s = time.perf_counter() - started
        timed = np.stack([first, *later])
        if cached:
            self._check_agreement(script, timed)
        fed = script.passages if recall else script.passages[:, :1]
        contrast = self._decode(script.contrast, fed, cached)
        self._check_context(timed, contrast, again=self._prefill(script.prompts, cached))
        return Timed(
            workload=workload,
            prefill_s=prefill_s,
            steps_s=steps_s,
            cached=cached,
            recall_nats=self._gain(script.passages, timed - contrast) if recall else None,
            peak_bytes=int(max(0, max(used) - idle)) if used and idle is not None else None,
            watts=statistics.fmean(watts) if watts else None,
        )

    def _check_agreement(self, script: Script, timed: Numbers) -> None:
        """Compare the first, the last and a random timed reply with a plain forward pass."""
        steps = len(timed) - 1
        for step in sorted({0, self._rng.randrange(steps), steps}):
            fed = np.hstack([script.prompts, script.passages[:, :step]])
            plain = self._prefill(fed, cached=False)
            if _gap(plain, timed[step]).max() > AGREEMENT_NATS:
                raise _NotTimed("the cached path disagrees with the plain one")

    @staticmethod
    def _check_context(timed: Numbers, contrast: Numbers, *, again: Numbers) -> None:
        """Require the first quarter to move every row's output, after the prompt and a step."""
        if (_gap(timed[:2], contrast[:2]) <= NOISE_MARGIN * _gap(timed[0], again)).any():
            raise _NotTimed("the model ignores the first quarter of its prompt")

    def _gain(self, passages: Ids, gains: Numbers) -> float:
        """Return the mean of `gains` at each token of the passages, just before it was fed."""
        columns = np.searchsorted(self._scripts.watched, passages.T)
        return float(np.take_along_axis(gains[:-1], columns[..., None], axis=-1).mean())

    def _decode(self, prompts: Ids, passages: Ids, cached: bool) -> Numbers:
        """Return log-probabilities, shaped (1 + steps, rows, watched tokens)."""
        first = self._prefill(prompts, cached)
        return np.stack([first, *self._steps(passages, prompts.shape[1], cached)])

    def _prefill(self, prompts: Ids, cached: bool) -> Numbers:
        fields = {"rows": len(prompts), "watched": self._scripts.watched, "cached": cached}
        return self._feed("prefill", fields, prompts, positions=prompts.size)

    def _steps(self, passages: Ids, length: int, cached: bool) -> list[Numbers]:
        return [
            self._feed("step", {}, ids, positions=len(ids) * (1 if cached else seen))
            for seen, ids in enumerate(passages.T, start=length + 1)
        ]

    def _feed(self, kind: str, fields: Mapping[str, object], ids: Ids, positions: int) -> Numbers:
        if self._candidate.out_of_time:
            raise _NotTimed("time ran out")
        self._candidate.positions += positions
        reply = self._call(kind, fields, ids.tobytes())
        if len(reply) == 4 * len(ids) * len(self._scripts.watched):
            numbers = np.frombuffer(reply, dtype="<f4").reshape(len(ids), -1)
            if np.isfinite(numbers).all():
                return numbers.astype(np.float64)
        raise _NotTimed("the model gave no usable logits")

    def _call(
        self, kind: str, fields: Mapping[str, object] = {}, payload: bytes = b""
    ) -> bytearray:
        if self._jail_failure is None:
            try:
                if (reply := self._candidate.call(kind, fields, payload)) is not None:
                    return reply
            except RunFailed as error:
                self._jail_failure = f"the jail failed: {error.failure.reason}"
        raise _NotTimed(self._jail_failure or RAISED)


def _gap(one: Numbers, other: Numbers) -> Numbers:
    """Return the mean distance over the watched tokens."""
    gap: Numbers = np.abs(one - other).mean(axis=-1)
    return gap
