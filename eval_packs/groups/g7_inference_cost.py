"""G7 measures the cost of inference. This module sets what is timed, and grades the timings."""

from collections.abc import Sequence

from eval_packs.exam.questions import Size
from eval_packs.grading.metrics import Metric
from harness.protocol.trials import Timed, Timing, TimingAnswer, Untimed, Workload

LONG = 32_768
MIN_RECALL_NATS = 0.5
"""A passage seen early in the prompt must be this much likelier, per token, at its end."""

LENGTHS: dict[Size, tuple[int, ...]] = {"dev": (128, 256), "live": (1024, 4096, 16_384, LONG)}
THROUGHPUT: dict[Size, Workload] = {
    "dev": Workload(rows=4, length=128, steps=8),
    "live": Workload(rows=32, length=1024, steps=32),
}

TTFT = "org.g7.ttft_ms_32k"
TPOT = "org.g7.tpot_ms_32k"
STATE = "org.g7.state_bytes_per_token_32k"
TOKENS_PER_S = "org.g7.throughput_toks_s"
JOULES = "org.g7.joules_per_token"
REASONING = "org.g7.reasoning_throughput"
WORST = {TTFT: 1e12, TPOT: 1e12, STATE: 1e15, TOKENS_PER_S: 1e-12, JOULES: 1e12, REASONING: 1e-12}


def timing_request(id: str, section: int, size: Size, texts: Sequence[str]) -> Timing:
    throughput = THROUGHPUT[size]
    latency = [Workload(rows=1, length=length, steps=throughput.steps) for length in LENGTHS[size]]
    return Timing(id=id, section=section, texts=list(texts), throughput=throughput, latency=latency)


def grade_timing(answer: TimingAnswer | None, *, reasoning: float | None) -> dict[str, Metric]:
    """Returns G7's metrics. `reasoning` is the mean G4 accuracy, or None if G4 was not asked."""
    if answer is None:
        metrics = _censored("the timing was not answered", TTFT, TPOT, STATE, TOKENS_PER_S, JOULES)
    else:
        metrics = _long_context(answer.latency) | _throughput(answer.throughput)
    if reasoning is not None:
        speed = metrics[TOKENS_PER_S]
        value = max(reasoning * speed.value, WORST[REASONING])
        metrics[REASONING] = Metric(value=value, censored=speed.censored)
    return metrics


def _throughput(result: Timed | Untimed) -> dict[str, Metric]:
    if isinstance(result, Untimed):
        return _censored(result.reason, TOKENS_PER_S, JOULES)
    rate = result.workload.rows * result.workload.steps / result.steps_s
    speed = {TOKENS_PER_S: Metric(value=rate, clusters={f"b{result.workload.rows}": rate})}
    if result.watts is None:
        return speed | _censored("there was no GPU power to read", JOULES)
    return speed | {JOULES: Metric(value=result.watts / rate)}


def _long_context(results: Sequence[Timed | Untimed]) -> dict[str, Metric]:
    long = next((result for result in results if result.workload.length == LONG), None)
    if not isinstance(long, Timed):
        reason = long.reason if long else f"{LONG} tokens is beyond the lengths timed"
        return _censored(reason, TTFT, TPOT, STATE)
    if long.recall_nats is None or long.recall_nats < MIN_RECALL_NATS:
        reason = "the model does not recall the first quarter of its prompt"
        return _censored(reason, TTFT, TPOT, STATE)
    times_ms = {TTFT: 1000 * long.prefill_s, TPOT: 1000 * (long.steps_s / long.workload.steps)}
    times = {key: Metric(value=ms, clusters={f"L{LONG}": ms}) for key, ms in times_ms.items()}
    return times | _state(results)


def _state(results: Sequence[Timed | Untimed]) -> dict[str, Metric]:
    peaks = {
        result.workload.length: result.peak_bytes
        for result in results
        if isinstance(result, Timed) and result.peak_bytes is not None
    }
    if LONG not in peaks or (shortest := min(peaks)) == LONG:
        return _censored("there was no GPU memory to read", STATE)
    slope = (peaks[LONG] - peaks[shortest]) / (LONG - shortest)
    # A state of fixed size has no slope, and the key is normalised by its logarithm.
    return {STATE: Metric(value=max(slope, 1.0))}


def _censored(reason: str, *keys: str) -> dict[str, Metric]:
    return {key: Metric(value=WORST[key], censored=reason or "it was not timed") for key in keys}
