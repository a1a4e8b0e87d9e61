"""Entries as people write them, from `tests/entries/`, through `prism miner run`."""

import itertools
import json

import pytest

from prism_core.intake import DEV_PIN_ID, Bundle, new_files_patch, write_zip
from tests.conftest import ROOT
from tests.fakes.container import needs_root, on_pod
from tests.support.toys import ENTRY

pytestmark = pytest.mark.slow

SIBLING = {
    ENTRY.replace("entry", "layers"): "from torch import nn\n\nWIDTH = 16\n\n\n"
    "def make_model(vocab, width):\n"
    "    return nn.Sequential(nn.Embedding(vocab, width), nn.Linear(width, vocab))\n"
}
STEPS, ROWS, LENGTH = 8, 16, 32


@pytest.fixture
def run(miner, quick, tmp_path, monkeypatch):
    """With the static rules and the preflight, and with G6 for the learning curve."""
    monkeypatch.delenv("PRISM_TEST_SKIP_PREFLIGHT")
    for name in ("PRISM_EVAL_G2_CAP", "PRISM_EVAL_G2_CAP_USABLE"):
        monkeypatch.setenv(name, "2")

    def run(name, *options, command="run", in_seccomp=False, fails=False):
        files = {ENTRY: (ROOT / f"tests/entries/{name}.py").read_text(), **SIBLING}
        manifest = f'entry = "{ENTRY}"\n'
        bundle = Bundle(pin_id=DEV_PIN_ID, patch=new_files_patch(files), prism_toml=manifest)
        (tmp_path / "entry.zip").write_bytes(write_zip(bundle))
        options += ("--groups", "g6") if command == "run" else ()
        if in_seccomp:
            return on_pod(lambda: miner(command, "entry.zip", *options, "--jail", "seccomp"))
        return miner(command, "entry.zip", *options, fails=fails)

    return run


def long(name):
    return pytest.param(name, marks=pytest.mark.long)


def assert_scored_and_learning(report):
    assert (report["status"], report["reasons"]) == ("passed", [])
    assert report["score"] is not None and report["budget"]["unanswered"] == 0
    assert report["labels"]["attested"] and report["metrics"]["telemetry"]["report_count"] >= STEPS
    *snapshots, last = (point["probe_loss"] for point in report["metrics"]["probe_curve"])
    assert snapshots[0] > snapshots[-1] > last


@pytest.mark.parametrize(
    "name",
    [
        *("top_level_telemetry", "compiled_submodule", "compiled_static_shapes", "process_group"),
        *("wrapped", long("titan_sharded"), long("accelerated"), long("experts")),
    ],
)
def test_it_is_scored(run, name):
    assert_scored_and_learning(run(name, "--json").json)


@needs_root
@pytest.mark.parametrize(
    "name",
    [
        *("data_loader", "spawned_ranks", long("process_group"), long("trainer")),
        *(long("titan_resumable"), long("script_style")),
    ],
)
def test_it_is_scored_in_the_seccomp_jail_on_a_pod(run, name):
    report = run(name, "--json", in_seccomp=True).json
    assert_scored_and_learning(report)
    assert report["metrics"]["jail"].startswith("seccomp")
    assert report["metrics"]["tokens_seen"] == STEPS * ROWS * LENGTH


def test_tables_are_not_charged_as_matrix_products(run):
    report = run("speedrun", "--json").json
    assert_scored_and_learning(report)
    multiplied = 16 * (2048 + 128) + 3 * 16 * 16
    assert report["n_params"] > 9 * multiplied
    assert report["metrics"]["budget"]["flops_per_token"] == pytest.approx(6 * multiplied, rel=0.02)


@pytest.mark.long
def test_rows_have_the_length_that_is_asked_for(run):
    report = run("flex_and_warm_up", "--json").json
    assert_scored_and_learning(report)
    lengths = itertools.chain([LENGTH // 2, LENGTH], [2 * LENGTH] * (STEPS - 2))
    assert report["metrics"]["tokens_seen"] == ROWS * sum(lengths)
    returned = report["metrics"]["train_metrics"]  # so the code after its loop has run
    assert returned["last_length"] == 2 * LENGTH and 0 < returned["last_loss"] < 8


def test_the_card_leads_with_the_loss_and_names_the_cap_that_left_flops_unspent(run, tmp_path):
    lines = run("accumulate_and_average", "--keep", "kept").out.splitlines()
    assert lines[0].startswith("Held-out loss: ") and "bits a byte" in lines[0]
    assert "0.1% of the FLOPs. Limit that ended training: steps. Unanswered items: 0" in lines[1]
    assert any("Every batch that you draw counts as a step" in line for line in lines)
    assert f"Logs: {tmp_path / 'kept'}" in lines
    training = json.loads((tmp_path / "kept/training.json").read_text())
    assert training["telemetry"]["loss_series"][0]["layer_stats"] == {"row_length": 2 * LENGTH}
    assert training["budget"]["flops_per_token"] > training["flops"]["analytic"]
    assert (tmp_path / "kept/checkpoint/checkpoint.shard00.safetensors").exists()


def test_the_flops_probe_leaves_compiled_code_to_be_compiled(run, monkeypatch):
    monkeypatch.setenv("PRISM_FLOPS_PROBE_SAMPLES", "2")
    [reason] = run("compiled_helper", "--json", fails=True).json["reasons"]
    assert "graphs compiled: 1" in reason and "could not be counted" not in reason


@pytest.mark.parametrize("command", ["run", "check"])
def test_a_crash_in_the_exam_is_found_before_training(run, command):
    report = run("crash_in_exam", "--json", command=command, fails=True).json
    assert (report["status"], report["score"], report["metrics"]) == ("failed", None, None)
    [reason] = report["reasons"]
    assert reason.startswith("crashed at stage preflight")
    assert 'raise RuntimeError("MY_EVAL_BUG")' in reason and "MY_DEBUG_PRINT 0" in reason
