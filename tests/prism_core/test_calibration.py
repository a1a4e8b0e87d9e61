import json

import pytest

from eval_packs import Battery, build_pack, draw_exam, grade
from harness.protocol.exam import Responses
from prism_core.calibration import calibrate
from prism_core.errors import PrismError
from prism_core.recipe import DEV, LIVE
from prism_core.scoring.anchors import SCORED_GROUPS
from prism_core.scoring.norms import normalize
from prism_services.scoring.anchors import CENSORED_AT
from tests.support.references import NORMS, V3, reference_metrics

PROSE, HALF = "org.g1.bits_per_byte_prose", "org.g6.bpb_at_half_budget"
SPEED, TTFT, AUC = "org.g7.throughput_toks_s", "org.g7.ttft_ms_32k", "org.g6.auc_log_bytes"
CENSORED = {"value": 1e12, "censored": "it was not timed"}


def calibrated(references, recipe=DEV):
    return calibrate(V3, references, version=4, recipe=recipe, censored_at=CENSORED_AT)


def with_values(key, *values):
    entries = (each if isinstance(each, dict) else {"value": each} for each in values)
    return calibrated({str(n): reference_metrics({key: each}) for n, each in enumerate(entries)})


def norm_of(anchors, key):
    return anchors.groups[key.split(".")[1]].metrics[key]


@pytest.mark.parametrize(
    ("key", "worse", "better"),
    [(PROSE, 1.3, 1.1), (PROSE, 6.0, 5.0), (HALF, 3.4, 3.2), (SPEED, 70, 90), (TTFT, 900, 500)],
)
def test_the_mean_lies_halfway_and_the_better_reference_above_it(key, worse, better):
    norm = norm_of(with_values(key, worse, better), key)
    assert normalize(norm, (worse + better) / 2) == pytest.approx(0.5, abs=1e-4)
    assert 0 < normalize(norm, worse) < 0.5 < normalize(norm, better) < 1
    assert norm.weight == NORMS[key].weight


def test_an_accuracy_starts_at_the_measured_chance():
    assert norm_of(with_values(PROSE, 2), "org.g3.mqar_acc").chance == 0.2


def test_a_censored_value_is_left_out_of_the_mean():
    assert norm_of(with_values(TTFT, 500, CENSORED), TTFT) == norm_of(with_values(TTFT, 500), TTFT)


@pytest.mark.parametrize(("key", "value"), [(TTFT, CENSORED), ("org.g5.lstar", 0), (HALF, 3.7)])
def test_a_key_that_the_references_cannot_place_keeps_its_norm_and_is_named(key, value):
    anchors = with_values(key, value, value)
    assert norm_of(anchors, key) == NORMS[key]
    assert json.loads(anchors.content)["calibration"]["kept_from_base"] == [key]


def test_a_model_that_answers_nothing_earns_nothing_however_weak_the_references(tmp_path):
    weak = {key: {"value": 3.5} for key in (PROSE, HALF, AUC)}
    anchors = calibrated({"a": reference_metrics(weak)})
    pack, battery = build_pack(tmp_path / "pack", tier="public_dev"), Battery.sized("dev")
    key = draw_exam(pack, seed=b"", battery=battery, heldout=["Ada counts."] * 4)[1]
    silent = grade(key, Responses(exam_sha256="", answers={})).metrics
    norms = {k: n for name in SCORED_GROUPS for k, n in anchors.groups[name].metrics.items()}
    assert [key for key, norm in norms.items() if normalize(norm, silent[key].value)] == []


def test_the_gates_are_the_recipes():
    references = {"a": reference_metrics()}
    assert calibrated(references, LIVE).gates == V3.gates
    gates = calibrated(references).gates
    assert (gates.min_params, gates.max_params, gates.max_wall_s) == (0, 20_000_000, 90)
    assert (gates.max_flops, gates.min_spend_fraction) == (7e11, 0)


def test_the_order_of_the_references_changes_no_byte():
    a, b = (reference_metrics({PROSE: {"value": value}}) for value in (1.1, 1.7))
    assert calibrated({"a": a, "b": b}).content == calibrated({"b": b, "a": a}).content


def test_references_must_exist_and_have_every_key():
    partial = reference_metrics()
    del partial["battery"]["metrics"][SPEED]
    with pytest.raises(PrismError, match=f"reference b has no {SPEED}"):
        calibrated({"a": reference_metrics(), "b": partial})
    with pytest.raises(PrismError, match="at least one"):
        calibrated({})
