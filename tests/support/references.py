"""Scored reference runs, put straight into a store, and the anchor sets made from them."""

from prism_core.emission.variance import SeedVariance
from prism_core.outcome import Score
from prism_core.review import Verdict
from prism_core.scoring.anchors import SCORED_GROUPS, builtin_anchor_sets
from prism_resources.store.schema import anchor_sets
from prism_services.foundations.rounds import current_round, known_metagraph
from prism_services.scoring.anchors import calibrate
from tests.support.rows import ALICE, add_scored, store_metrics

V3 = builtin_anchor_sets()[3]
NORMS = {key: norm for name in SCORED_GROUPS for key, norm in V3.groups[name].metrics.items()}
VALUES = {"accuracy": 0.6, "bpb_log_ratio": 2, "efficiency_log_ratio": 3, "stability_bounded": 0.9}


def reference_metrics(changes=None):
    """A dev run with every key of v3, and as few items for each accuracy as a dev exam has."""
    metrics = {key: {"value": VALUES[norm.kind]} for key, norm in NORMS.items()}
    chance = {key: 0.2 for key, norm in NORMS.items() if norm.kind == "accuracy"}
    for key in chance:
        metrics[key]["clusters"] = {str(item): float(item < 12) for item in range(20)}
    return {
        "n_params": 300_000,
        "wall_clock_seconds": 10.0,
        "tokens_seen_source": "train_stream",
        "budget": {"flops_attested": 1e11, "binding_cap": "steps"},
        "battery": {"metrics": metrics | (changes or {}), "chance": chance},
    }


def add_reference(platform, metrics=None, *, verdict="clean", **row):
    known_metagraph(platform, platform.chain)
    round = current_round(platform.store).number
    submission_id = add_scored(platform.store, ALICE, Score(1), **row)
    with platform.store.write() as tx:
        run = tx.runs.open(submission_id, backend="local", order="{}", launch_round=round)
        store_metrics(tx, run.id, metrics or reference_metrics())
        review = Verdict(verdict=verdict, rationale="", reviewer="test")
        tx.runs.save_verdict(submission_id, run.id, review)
    return submission_id


def add_set(platform):
    return calibrate(platform, [add_reference(platform)], base=3).version


def alter_sets(platform, **columns):
    with platform.store.write() as tx:
        tx.connection.execute(anchor_sets.update().values(**columns))


def add_variance(platform, clone_rate, competition_id=None):
    variance = SeedVariance(
        replicates=5,
        sigma={"org.g1.bits_per_byte_prose": 0.0123},
        item_sigma={},
        items={},
        score_mean=400_000,
        score_sigma=5000,
        clone_rate=clone_rate,
    )
    with platform.store.write() as tx:
        tx.anchors.add_variance(competition_id or platform.recipe.competition_id, variance)
