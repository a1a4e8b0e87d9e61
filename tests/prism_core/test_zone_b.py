import json
import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prism_core.errors import Refusal
from prism_core.zone_b import (
    Context,
    Envelope,
    Observed,
    read_report,
    reasons_against,
    report_hash,
    verdict_of,
)

SEEN = Observed(
    tokens_seen=1000,
    wall_s=100,
    bits_per_token=1 / math.log(2),
    n_params=10**9,
    gpu_type="NVIDIA H100 80GB HBM3",
)
CONTEXT = Context(prev_hash="id", observed=SEEN, cohorts={"miner.a.cohort": [9, 10, 11, 12]})


def scalar(value, **more):
    return {"kind": "scalar", "value": value, **more}


def series(step, value=None):
    return {"kind": "series", "step": step, "value": [1.0] * len(step) if value is None else value}


def histogram(boundaries, counts):
    return {"kind": "histogram", "boundaries": boundaries, "counts": counts}


def body(metrics, **more):
    return json.dumps({"schema_version": "1", "metrics": metrics, **more}).encode()


def many(count, metric):
    return {f"miner.{metric['kind']}.n{number}": metric for number in range(count)}


def judge(data, context=CONTEXT):
    reasons = reasons_against(read_report(data), context)
    return verdict_of(reasons), *(each.reason for each in reasons)


def test_a_report_at_every_cap_is_read():
    metrics = many(64, scalar(1, unit="{tok}/s^-1[%']")) | many(15, series([1]))
    data = body(metrics | {"miner.a.long": series(list(range(10_000)))})
    assert len(read_report(b"\xef\xbb\xbf" + data.ljust(2**20 - 3)).envelope.metrics) == 80


REFUSED = {
    "payload_too_large": [body({}).ljust(2**20 + 1)],
    "invalid_json": [b"", b"{", b"\xff\xff", b"[" * 200_000],
    "too_many_scalars": [body(many(65, scalar(1)))],
    "too_many_series": [
        body(many(17, series([1]))),
        body(many(16, series([1])) | many(1, histogram([], [1]))),
    ],
    "series_too_long": [body(many(1, series(list(range(10_001)))))],
    "invalid_metric_name": [
        body({name: scalar(1)})
        for name in (
            "miner.a",
            "miner.A.b",
            "miner.a.b.c",
            "miner.a.b\n",
            "\ud800",
            "miner.a." + "b" * 121,
        )
    ],
    "bad_envelope": [
        b"[]",
        b'{"metrics": {}}',
        body([]),
        body({}, schema_version="\ud800"),
        body({}, prev_hash="\0"),
        *(
            body({"miner.a.b": metric})
            for metric in (
                1,
                {"kind": "\ud800"},
                scalar("1"),
                scalar(True),
                scalar(1, unit="<b>"),
                scalar(1, unit="s" * 33),
                scalar(1, direction="up"),
                scalar(1, **{"\ud800": 1}),
                series([1], []),
                series([-1]),
                series([1.5]),
                series([2**64]),
                histogram([1], [1]),
            )
        ),
    ],
}


@pytest.mark.parametrize("code", REFUSED)
def test_refusals(code):
    for data in REFUSED[code]:
        with pytest.raises(Refusal) as refused:
            read_report(data)
        status = 400 if code == "invalid_json" else 422
        assert (refused.value.status, refused.value.code) == (status, code), data[:200]


@pytest.mark.parametrize(
    ("name", "fine", "beyond", "reason"),
    [
        ("train.tokens_seen", scalar(1000), scalar(1001), "token_count_exceeds_observed"),
        ("train.steps", scalar(20_000), scalar(20_001), "step_cap_exceeded"),
        ("a.b", series([20_000]), series([20_001]), "step_cap_exceeded"),
        ("train.wall_clock_s", scalar(105), scalar(105.1), "wall_clock_exceeds_observed"),
        ("sys.tokens_per_s", scalar(123_600), scalar(123_700), "mfu_above_ceiling"),
        ("train.loss", series([1, 2], [9, 3.9]), series([1], [4.1]), "terminal_loss_outside_band"),
        ("train.loss", scalar(0.11), scalar(0.09), "terminal_loss_outside_band"),
        ("a.b", series([1, 2]), series([2, 1]), "non_monotonic_steps"),
        ("a.b", series([]), series([1, 1]), "duplicate_steps"),
    ],
)
def test_quarantine_begins_just_past_each_bound(name, fine, beyond, reason):
    assert judge(body({f"miner.{name}": fine})) == ("ok",)
    assert judge(body({f"miner.{name}": beyond})) == ("quarantined", reason)


def test_an_outlier_is_flagged_among_four_others_or_more():
    assert judge(body({"miner.a.cohort": scalar(16.5)})) == ("ok",)
    outlier = body({"miner.a.cohort": scalar(16.6)})
    assert judge(outlier) == ("flagged", "cohort_outlier")
    assert judge(outlier, replace(CONTEXT, cohorts={"miner.a.cohort": [9, 10, 11]})) == ("ok",)


@pytest.mark.parametrize("number", ["NaN", "-Infinity", "1e999", "null", "9" * 5000], ids=len)
def test_a_number_that_is_not_finite_is_flagged(number):
    data = body({"miner.a.b": scalar(777)}).replace(b"777", number.encode())
    assert judge(data) == ("flagged", "non_finite_value")


@pytest.mark.parametrize("observed", [None, replace(SEEN, gpu_type="cpu")])
def test_a_claim_that_cannot_be_checked_is_flagged(observed):
    data = body({"miner.sys.tokens_per_s": scalar(1)})
    assert judge(data, replace(CONTEXT, observed=observed)) == (
        "flagged",
        "ground_truth_unavailable",
    )


def test_the_worst_verdict_wins():
    data = body({"org.g2.acc": [], "miner.a.b": scalar(None)}, prev_hash="other")
    assert judge(data) == (
        "quarantined",
        "hash_chain_mismatch",
        "org_namespace",
        "non_finite_value",
    )


texts = st.text(st.characters() | st.sampled_from("\0\ud800"), max_size=4)
numbers = st.floats() | st.integers(0, 30_000) | st.integers(-(10**400), 10**400)
junk = st.recursive(
    st.none() | st.booleans() | numbers | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=3,
)
points = st.lists(st.tuples(st.integers(0, 2**64 - 1), numbers), max_size=3)
sound = numbers.map(scalar) | points.map(lambda p: series([s for s, _ in p], [v for _, v in p]))
keys = st.sampled_from(["kind", "value", "step", "unit", "direction"]) | texts
broken = st.builds(lambda metric, key, value: metric | {key: value}, sound, keys, junk)
names = st.sampled_from(["miner.a.cohort", "miner.train.loss", "miner.train.steps", "org.\ud800"])


@settings(max_examples=200)
@given(
    st.builds(body, st.dictionaries(names, sound))
    | st.builds(body, st.dictionaries(names, broken, min_size=1, max_size=1))
    | st.builds(body, junk, schema_version=junk, prev_hash=junk)
    | st.binary(max_size=20)
)
def test_any_body_is_refused_or_can_be_served_and_hashed_again(data):
    try:
        report = read_report(data)
    except Refusal as refusal:
        assert refusal.code in REFUSED
        assert "\0" not in str(refusal).encode().decode()
        return
    reasons = [each.model_dump() for each in reasons_against(report, CONTEXT)]
    served = json.dumps(
        [report.envelope.model_dump(), reasons], allow_nan=False, ensure_ascii=False
    )
    again = Envelope.model_validate(json.loads(served.encode())[0])
    assert report_hash("id", 0, "id", again) == report_hash("id", 0, "id", report.envelope)
