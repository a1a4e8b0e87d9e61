import math
from decimal import ROUND_HALF_UP, Decimal

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from prism_core.outcome import SCORE_MAX
from prism_core.scoring.arithmetic import left_fold_sum, round_half_away
from prism_core.scoring.lattices import g2_lattice, loss_lattice
from tests.prism_core.vectors import each_case

PIQA = "org.g2.piqa_acc"
names = st.sampled_from([PIQA, "org", "battery", "metrics", "key", "value", "point"])
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | names,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=6,
)


@each_case("scoring.json", "g2_lattice")
def test_g2_vectors(case, expected):
    assert g2_lattice(case["metrics"]) == expected


@each_case("scoring.json", "bpb_lattice")
def test_bpb_vectors(case, expected):
    assert loss_lattice(float(case["bpb"])) == expected


@given(st.floats(allow_nan=False, allow_infinity=False) | st.integers(-99, 99).map(lambda n: n / 2))
@example(math.nextafter(0.5, 0))
@example(2.0**52 + 1)
def test_rounding_agrees_with_exact_decimal_arithmetic(x):
    assert round_half_away(x) == Decimal(x).to_integral_value(ROUND_HALF_UP)


def test_a_sum_rounds_at_every_step():
    assert left_fold_sum([1e16, 1.0, -1e16]) == 0.0
    assert left_fold_sum([1e16, -1e16, 1.0]) == 1.0


@given(st.floats(min_value=0), st.floats(min_value=0))
def test_a_lower_loss_never_scores_less(a, b):
    assert 0 <= loss_lattice(max(a, b)) <= loss_lattice(min(a, b)) <= SCORE_MAX


@pytest.mark.parametrize("value", [math.nan, math.inf, 10**400], ids=["nan", "inf", "huge"])
def test_a_number_beyond_floats_is_no_accuracy(value):
    assert g2_lattice({PIQA: value, "g2.piqa.acc": 0.25}) == 250_000


@settings(max_examples=50)
@given(st.dictionaries(names, json_values, max_size=3))
def test_any_document_lands_on_the_lattice(metrics):
    assert 0 <= g2_lattice(metrics) <= SCORE_MAX
