import math

import pytest

from eval_packs.groups.g6_sample_efficiency import ProbePoint, grade_curve


def graded(*points):
    """Each point is (tokens, cross-entropy). A token is four bytes and a millionth of the cap."""
    curve = [
        ProbePoint(
            step=tokens,
            tokens_seen=tokens,
            bytes_seen=4 * tokens,
            flops_spent=0,
            spend_fraction=tokens / 1e6,
            wall_s=0,
            probe_loss=loss,
            probe_bits_per_byte=loss / 2,
            answered=True,
        )
        for tokens, loss in points
    ]
    metrics = grade_curve(curve, vocab_size=1000, bits_per_byte_threshold=1.5)
    return {key.removeprefix("org.g6."): (m.value, bool(m.censored)) for key, m in metrics.items()}


def test_the_figures_of_a_curve():
    found = graded((1, 8), (10_000, 6), (1_000_000, 2))
    assert {
        name: value for name, (value, censored) in found.items() if not censored
    } == pytest.approx(
        {
            "auc_log_tokens": (4 * 7 + 2 * 4) / 6,
            "auc_log_bytes": (4 * 7 + 2 * 4) / 12,
            "tokens_to_threshold": 505_000,
            "bytes_to_bpb_threshold": 4 * 752_500,
            "bpb_at_half_budget": 3 - 2 * 490 / 990,
        }
    )


def test_stopping_early_gets_the_worst_value_and_not_a_small_one():
    found = graded((1, 8), (100, 7))
    assert found["tokens_to_threshold"] == (1e15, True)
    assert found["bytes_to_bpb_threshold"] == (1e18, True)
    assert found["bpb_at_half_budget"] == (3.6, True)


@pytest.mark.parametrize("points", [[], [(100, 5)], [(100, 5), (100, 5)]])
def test_without_a_curve_cross_entropy_is_that_of_guessing(points):
    found = graded(*points)
    assert (found["auc_log_tokens"], found["auc_log_bytes"]) == (
        (math.log(1000), True),
        (3.6, True),
    )
