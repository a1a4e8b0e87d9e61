import random
from statistics import fmean

import pytest

from prism_core.emission.crown import PAIRED_METRICS
from prism_core.emission.variance import MAX_CLONE_RATE, seed_variance

PROSE = PAIRED_METRICS[0]
SCORES = [90, 100, 110]


def replicates(sigma, *, documents=400, item_sigma=0.02):
    """Three runs whose levels have exactly the standard deviation `sigma`."""
    rng = random.Random(1)
    difficulty = [rng.uniform(1, 2) for _ in range(documents)]
    runs = []
    for level in (-sigma, 0, sigma):
        noise = [rng.gauss(0, item_sigma) for _ in difficulty]
        shift = level - fmean(noise)
        clusters = {f"d#{i}": base + noise[i] + shift for i, base in enumerate(difficulty)}
        runs.append({PROSE: {"value": fmean(clusters.values()), "clusters": clusters}})
    return runs


def test_the_noise_of_runs_and_of_items_is_told_apart():
    runs = replicates(0.1)
    runs[0]["org.g2.piqa_acc"] = {"value": 0.5}
    measured = seed_variance(runs, SCORES, rounds=1)
    assert measured.sigma == {PROSE: pytest.approx(0.1)}
    assert measured.item_sigma == {PROSE: pytest.approx(0.02, rel=0.1)}
    assert (measured.replicates, measured.items) == (3, {PROSE: 400})
    assert (measured.score_mean, measured.score_sigma) == (100, 10)


def test_a_clone_wins_more_often_as_seeds_matter_more():
    none, some, much = (
        seed_variance(replicates(sigma), SCORES, rounds=100).clone_rate for sigma in (0, 0.006, 0.1)
    )
    assert none < MAX_CLONE_RATE < some < much < 0.6


def test_a_small_exam_is_simulated_at_the_live_size_and_repeatably():
    runs = replicates(0.1, documents=8)
    measured = seed_variance(runs, SCORES, rounds=20)
    assert measured.items == {PROSE: 8}
    assert measured.clone_rate > MAX_CLONE_RATE
    assert seed_variance(runs, SCORES, rounds=20) == measured


@pytest.mark.parametrize(
    ("runs", "scores", "why"),
    [
        (replicates(0)[:2], SCORES[:2], "3 or more"),
        (replicates(0), SCORES[:2], "as many scores"),
        ([{PROSE: {"value": 1.5, "clusters": {}}}] * 3, SCORES, "per-document"),
    ],
)
def test_too_little_evidence_is_refused(runs, scores, why):
    with pytest.raises(ValueError, match=why):
        seed_variance(runs, scores)
