import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eval_packs.groups import g7_inference_cost
from harness.protocol.trials import MAX_COUNT, Timed, TimingAnswer, Untimed, Workload

LIVE = g7_inference_cost.timing_request("t", 0, "live", ["text"])
LONG_KEYS = {g7_inference_cost.TTFT, g7_inference_cost.TPOT, g7_inference_cost.STATE}


def answer(*, bytes_per_token=2000, **longest):
    latency = [
        Timed(workload=each, prefill_s=0.5, steps_s=8, peak_bytes=9 + bytes_per_token * each.length)
        for each in LIVE.latency
    ]
    latency[-1] = latency[-1].model_copy(update={"recall_nats": 2.0, **longest})
    throughput = Timed(workload=LIVE.throughput, prefill_s=1, steps_s=2, watts=256)
    return TimingAnswer(throughput=throughput, latency=latency)


def censored(answer):
    metrics = g7_inference_cost.grade_timing(answer, reasoning=0.25)
    return {key: metric.censored for key, metric in metrics.items() if metric.censored}


def test_every_key_is_worked_out_from_a_whole_answer():
    metrics = g7_inference_cost.grade_timing(answer(), reasoning=0.25)
    assert {key: (metric.value, metric.clusters) for key, metric in metrics.items()} == {
        "org.g7.ttft_ms_32k": (500, {"L32768": 500}),
        "org.g7.tpot_ms_32k": (250, {"L32768": 250}),
        "org.g7.state_bytes_per_token_32k": (2000, {}),
        "org.g7.throughput_toks_s": (512, {"b32": 512}),
        "org.g7.joules_per_token": (0.5, {}),
        "org.g7.reasoning_throughput": (128, {}),
    }
    assert not censored(answer())


def test_no_answer_gets_the_worst_of_every_key():
    metrics = g7_inference_cost.grade_timing(None, reasoning=0.25)
    assert [metric.value for metric in metrics.values()] == [1e12, 1e12, 1e15, 1e-12, 1e12, 1e-12]
    assert len(censored(None)) == 6


def test_reasoning_throughput_is_absent_without_g4():
    assert g7_inference_cost.REASONING not in g7_inference_cost.grade_timing(
        answer(), reasoning=None
    )


@pytest.mark.parametrize("recall_nats", [None, 0.49])
def test_speed_at_32k_counts_only_with_recall(recall_nats):
    assert set(censored(answer(recall_nats=recall_nats))) == LONG_KEYS


def test_shorter_lengths_never_stand_in_for_32k():
    shorter = answer().latency[:-1]
    assert set(censored(answer().model_copy(update={"latency": shorter}))) == LONG_KEYS
    failed = [*shorter, Untimed(workload=LIVE.latency[-1], reason="too big")]
    reasons = censored(answer().model_copy(update={"latency": failed}))
    assert reasons == dict.fromkeys(LONG_KEYS, "too big")


def test_state_needs_the_peak_at_32k_and_is_never_zero():
    assert set(censored(answer(peak_bytes=None))) == {g7_inference_cost.STATE}
    assert (
        g7_inference_cost.grade_timing(answer(bytes_per_token=0), reasoning=None)[
            g7_inference_cost.STATE
        ].value
        == 1
    )


workloads = st.builds(
    Workload,
    rows=st.integers(1, MAX_COUNT),
    length=st.sampled_from([256, g7_inference_cost.LONG, MAX_COUNT]),
    steps=st.integers(1, 32),
)
results = st.builds(Untimed, workload=workloads, reason=st.text(max_size=1)) | st.builds(
    Timed,
    workload=workloads,
    prefill_s=st.floats(1e-9, 1e9),
    steps_s=st.floats(1e-9, 1e9),
    recall_nats=st.none() | st.floats(allow_nan=False, allow_infinity=False),
    peak_bytes=st.none() | st.integers(0, MAX_COUNT),
    watts=st.none() | st.floats(0, 1e9, exclude_min=True),
)


@given(results, st.lists(results, max_size=4), st.floats(0, 1))
def test_any_valid_answer_gives_six_finite_keys(throughput, latency, reasoning):
    forged = TimingAnswer(throughput=throughput, latency=latency)
    metrics = g7_inference_cost.grade_timing(forged, reasoning=reasoning)
    assert set(metrics) == set(g7_inference_cost.WORST)
    assert all(0 <= metric.value < math.inf for metric in metrics.values())
