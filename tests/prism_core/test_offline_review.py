import pytest

from prism_core.offline_review import OfflineReviewer, settle
from prism_core.review import Neighbour, ReviewInput, Similarity, Verdict
from prism_core.screening.source import Delta

PLAUSIBLE = {"bpb": 4.0, "tokens_seen": 100_000, "wall_clock_seconds": 10.0}
OFFLINE = OfflineReviewer(min_plausible_bpb=1.0)
COPY, NEAR = "ast_architecture_copy", "near_identical_harness_copy"


def case(bps=None, metrics=None):
    neighbours = [] if bps is None else [Neighbour(id="subm:a", similarity_bps=bps, files={})]
    return ReviewInput(
        submission_id="id", delta=Delta(files={}), neighbours=neighbours, metrics=metrics
    )


def test_a_clean_verdict_admits_that_no_model_read_the_code():
    verdict = OFFLINE.review(case(metrics=PLAUSIBLE))
    assert (verdict.verdict, verdict.reviewer) == ("clean", "offline")
    assert "No model has read" in verdict.rationale


def test_no_number_is_invented():
    assert OFFLINE.similarity(case(5000)) is OFFLINE.quality(case(5000)) is None
    assert OFFLINE.review(case()).similarity_bps is None


@pytest.mark.parametrize(
    ("changes", "codes"),
    [
        ({"bpb": 1.0}, ()),
        ({"bpb": 0.99}, ("non_causal_label_leak",)),
        ({"bpb": 0.0}, ("inconsistent_metrics",)),
        ({"bpb": 0.1, "tokens_seen": 10}, ("inconsistent_metrics",)),
        ({"wall_clock_seconds": 0.001}, ("inconsistent_metrics",)),
    ],
)
def test_implausible_metrics_are_named(changes, codes):
    assert OFFLINE.review(case(metrics=PLAUSIBLE | changes)).cheat_codes == codes


@pytest.mark.parametrize(
    ("said", "codes", "bps", "expected"),
    [
        ("clean", (), 8499, ("clean", ())),
        ("clean", (), 8500, ("suspicious", (NEAR,))),
        ("clean", (), 9499, ("suspicious", (NEAR,))),
        ("clean", (), 9500, ("cheat", (COPY,))),
        ("cheat", (COPY,), 100, ("clean", ())),
        ("cheat", (COPY, NEAR), 9000, ("suspicious", (NEAR,))),
        ("cheat", (), 100, ("cheat", ())),
        ("cheat", (), 9000, ("cheat", (NEAR,))),
        ("suspicious", (COPY, "tokenizer_gaming"), 100, ("suspicious", ("tokenizer_gaming",))),
    ],
)
def test_our_number_decides_copying_and_clears_nothing_else(said, codes, bps, expected):
    opinion = Verdict(verdict=said, cheat_codes=codes, rationale="So.", reviewer="a model")
    verdict = settle(case(bps), opinion, min_plausible_bpb=1.0)
    assert (verdict.verdict, verdict.cheat_codes) == expected
    assert (verdict.nearest_id, verdict.similarity_bps) == ("subm:a", bps)


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("Both leverage RMSNorm, RoPE and SwiGLU for stable training", "original"),
        ("Rotary embeddings through apply_rotary_emb on q_proj", "original"),
        ("Both have LayerNorm, but nothing unusual", "original"),
        ("The same property names in Europe", "copied"),
        ("RoPE, and the same delta-rule mixer", "copied"),
        ("RMSNorm, with comments copied verbatim", "copied"),
        ("SwiGLU next to the same fold_spiral_state", "copied"),
    ],
)
def test_standard_parts_alone_are_no_evidence_of_copying(line, kind):
    assert Similarity(kind="copied", score=0.9, evidence=[line]).coerced().kind == kind
