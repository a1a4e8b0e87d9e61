import json
import math
import random
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.composite import eligible_run, plain_means, value_at
from prism_core.outcome import SCORE_MAX
from prism_core.scoring.anchors import SCORED_GROUPS, AnchorSet, builtin_anchor_sets
from prism_core.scoring.bootstrap import _below, resampled_means
from prism_core.scoring.composite import Composite, composite
from tests.prism_core.vectors import load

V3 = builtin_anchor_sets()[3]
QUICK = AnchorSet.parse(V3.content.replace(b'"b": 1000', b'"b": 20'))
NORMS = {key: norm for name in SCORED_GROUPS for key, norm in V3.groups[name].metrics.items()}
PIQA = "org.g2.piqa_acc"


def run(seed=0, **changes):
    return eligible_run(V3, 100, random.Random(seed)) | changes


def score(metrics):
    return composite(metrics, QUICK, "id")


def failed(metrics):
    return [reason["gate"] for reason in score(metrics).reasons]


def test_a_realistic_run_matches_its_vector_to_the_last_bit():
    case = next(c for c in load("scoring.json") if c["name"] == "composite/v3_realistic_a1")
    result = composite(case["input"]["metrics"], V3, case["input"]["submission_id"])
    assert result.model_dump(mode="json") == case["expected"] | {"prereg_hash": V3.sha256}


@pytest.mark.parametrize("seed", range(8))
def test_the_vectorised_bootstrap_equals_the_plain_one(seed):
    rng = random.Random(seed)
    series = [[rng.lognormvariate(0, 9) for _ in range(rng.randint(1, 70))] for _ in range(seed)]
    options = {"seed": rng.getrandbits(64), "replicates": rng.randint(2, 40)}
    assert resampled_means(series, **options) == plain_means(series, **options)


@pytest.mark.parametrize("n", [3, 10_007, 2**32 - 1])
def test_an_index_is_exact_on_both_sides_of_a_boundary(n):
    """Random draws come this close too seldom to show a lost carry."""
    draws = [k * 2**64 // n + step for k in (1, n - 1) for step in (0, 1)] + [0, 2**64 - 1]
    assert _below(n, np.array(draws, dtype=np.uint64)).tolist() == [r * n >> 64 for r in draws]


@pytest.mark.parametrize("key", NORMS)
def test_improving_any_one_metric_raises_the_score(key):
    metrics, lattices = run(key), []
    for level in (0.5, 0.7, 0.9):
        metrics["battery"]["metrics"][key] = value_at(NORMS[key], level)
        lattices.append(score(metrics).lattice)
    assert lattices[0] < lattices[1] < lattices[2]


@pytest.mark.parametrize("seed", range(20))
def test_the_lattice_stays_in_range_whatever_was_measured(seed):
    rng, metrics = random.Random(seed), run(seed)
    for key in rng.sample([key for key in NORMS if ".g8." not in key], 12):
        x = rng.choice([math.nan, math.inf, -math.inf, -1.0, 0.0, 5e-324, 1e308, 7])
        metrics["battery"]["metrics"][key] = {"value": x, "clusters": {"a": x, "b": x}}
    result = score(metrics)
    assert 0 <= result.lattice <= round(result.composite * SCORE_MAX) <= SCORE_MAX


def test_beating_every_anchor_earns_the_maximum_and_no_more():
    beyond = {key: value_at(norm, 1.5) for key, norm in NORMS.items()}
    assert score(run(battery={"metrics": beyond})).lattice == SCORE_MAX


@pytest.mark.parametrize(
    "changes",
    [
        {"tokens_seen_source": "unattested"},
        {"tokens_seen_source": None},
        {"budget": {"binding_cap": "steps"}},
        {"budget": {"flops_attested": 0, "binding_cap": "wall"}},
        {"budget": {"flops_attested": math.nan, "binding_cap": "none"}},
    ],
)
def test_the_flops_gates_fail_closed(changes):
    assert failed(run(**changes)) == ["flops_unattested"]


@pytest.mark.parametrize(
    ("ended_by", "wall_s", "gates"),
    [
        ("wall", 14_520, []),
        ("wall", 14_520.5, ["wall_clock_over_budget"]),
        ("none", 14_400.5, ["wall_clock_over_budget"]),
        ("wall", math.nan, ["wall_clock_over_budget"]),
    ],
)
def test_only_a_run_that_the_wall_cap_ended_may_overshoot_it(ended_by, wall_s, gates):
    budget = {"flops_attested": 2e18, "binding_cap": ended_by}
    assert failed(run(wall_clock_seconds=wall_s, budget=budget)) == gates


@pytest.mark.parametrize(
    "entry", [True, "0.7", {}, {"value": 0.7, "clusters": [1]}, {"value": 1, "clusters": {"a": ""}}]
)
def test_a_malformed_metric_is_missing(entry):
    metrics = run()
    metrics["battery"]["metrics"][PIQA] = entry
    assert score(metrics).reasons == ({"gate": "missing_metric", "key": PIQA},)


@pytest.mark.parametrize("metrics", [run(), run(n_params=1)], ids=["scored", "ineligible"])
def test_a_composite_survives_storage(metrics):
    result = score(metrics)
    assert Composite.model_validate(json.loads(result.model_dump_json())) == result


def test_the_rules_import_without_numpy():
    code = "import sys; sys.modules['numpy'] = None; import prism_core.scoring.final"
    subprocess.run([sys.executable, "-c", code], check=True)
