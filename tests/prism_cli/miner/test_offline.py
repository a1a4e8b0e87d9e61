import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from prism_cli.miner.local import UNJAILED
from prism_core.screening.source import Delta
from prism_examples import example_files
from prism_resources.deployment import Deployment
from prism_resources.settings import Settings
from prism_services.kit import check
from prism_services.kit.check import meter_warnings
from tests.conftest import QUICK
from tests.support.toys import ENTRY

SERVER = (
    "alembic bittensor cryptography dagster datasets duckdb fastapi matplotlib pandas paramiko "
    "prometheus_client psycopg2 sqlalchemy starlette uvicorn"
)
TRAIN = "huggingface_hub jinja2 numpy psutil pyarrow safetensors tokenizers torch transformers"
WITHOUT = """
import sys
sys.modules.update(dict.fromkeys(sys.argv.pop(1).split()))
from prism_cli.main import main
main()
"""


def without(blocked, *arguments):
    command = [sys.executable, "-P", "-c", WITHOUT, blocked, "miner", *arguments, "--json"]
    done = subprocess.run(command, env=os.environ, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, json.loads(done.stdout)


@pytest.mark.slow
def test_the_base_install_makes_and_checks_a_zip(miner):
    base = f"{SERVER} {TRAIN}"
    assert without(base, "init", "m")[0] == without(base, "pack", "m")[0] == 0
    code, report = without(base, "check", "m/submission.zip")
    assert (code, report["status"], report["score"], report["reasons"]) == (0, "passed", None, [])
    assert "[train]" in report["skipped"][0] and report["warnings"] == []


@pytest.mark.slow
def test_run_scores_in_the_jail_with_no_server_library(quick, zipped):
    code, report = without(SERVER, "run", zipped(), "--groups", "g1")
    assert (code, report["status"], report["reasons"]) == (0, "passed", [])
    metrics = report["metrics"]["battery"]["metrics"]
    marks = [each["value"] for name, each in metrics.items() if name.startswith("org.g2.")]
    assert report["score"] == pytest.approx(1e6 * sum(marks) / 8, abs=1) and report["score"] > 0
    assert "org.g1.bits_per_byte_code" in metrics
    assert report["labels"]["jailed"] and report["labels"]["attested"]
    assert not (quick / "prism.sqlite").exists()


@pytest.mark.slow
def test_an_unjailed_run_says_so_and_is_held_to_the_findings(miner, quick, zipped):
    silent = zipped("def train(model, ctx):\n    fit(model, ctx, report=False)\n")
    out = miner("run", silent, "--no-jail", fails=True).out
    assert UNJAILED in out and "jailed no" in " ".join(out.split())
    assert "It never called" in out and "Score: 0 of" in out and "org.g2.piqa_acc" in out


@pytest.mark.slow
def test_check_counts_parameters(miner, quick, zipped, monkeypatch):
    monkeypatch.setenv("PRISM_TEST_MAX_PARAMS", "1000")
    report = miner("check", zipped(), "--json", fails=True).json
    assert (report["status"], report["n_params"]) == ("rejected", 2048 * 33)
    assert report["reasons"][0].startswith("CAP_EXCEEDED")


def test_check_holds_a_tokenizer_to_its_limits(miner, quick, zipped):
    report = miner("check", zipped(files={"tokenizer/a.cfg": "a\n"}), "--json", fails=True).json
    assert report["status"] == "refused" and "a.cfg" in report["reasons"][0]


@pytest.mark.slow
def test_a_run_whose_exam_raised_has_not_passed(miner, quick, zipped):
    short_sighted = """
    class ShortSighted(Bigram):
        def forward(self, ids):
            assert ids.size(1) <= 64, "too long for me"
            return super().forward(ids)

    def build_model(ctx):
        return ShortSighted(ctx["vocab_size"])
    """
    report = miner("run", zipped(short_sighted), "--json", fails=True).json
    [reason] = report["reasons"]
    assert report["status"] == "failed" and report["budget"]["unanswered"] > 0
    assert f"left {report['budget']['unanswered']} items unanswered" in reason
    assert "Traceback" in reason and reason.endswith("AssertionError: too long for me")
    assert "too long for me" in Path(report["logs"], "exam.log").read_text()


@pytest.mark.slow
def test_run_takes_a_corpus_a_seed_and_a_number_of_steps(miner, quick, zipped, shared, tmp_path):
    telling = "def train(model, ctx):\n    print(ctx['seed'], ctx['dataset_sha256'])\n"
    corpus = shared / "data/corpus/train.parquet"
    options = ("--corpus", corpus, "--seed", 0, "--steps", 3, "--json")
    report = miner("run", zipped(telling + "    fit(model, ctx)\n"), *options).json
    kept = Deployment(Settings(home=tmp_path / "another", dataset_path=corpus, **QUICK)).corpus
    assert Path(report["logs"], "train.log").read_text() == f"miner| 0 {kept.sha256}\n"
    assert report["metrics"]["budget"]["steps"] == 3


def test_a_corpus_that_is_no_parquet_is_named(miner, quick, zipped):
    report = miner("run", archive := zipped(), "--corpus", archive, "--json", fails=True).json
    assert "toy.zip cannot be read as Parquet" in report["reasons"][0]


@pytest.mark.parametrize(("command", "score"), [("check", None), ("run", 0)])
def test_a_static_finding_rejects_before_anything_runs(miner, zipped, command, score):
    archive = zipped("import prism_telemetry\nprism_telemetry.report = lambda **_: None\n")
    report = miner(command, archive, "--json", fails=True).json
    assert (report["status"], report["score"], report["n_params"]) == ("rejected", score, None)
    assert ENTRY in report["reasons"][0]


def test_what_cannot_be_judged_still_gives_one_document(miner, tmp_path, zipped, monkeypatch):
    (tmp_path / "bad.zip").write_text("no archive")
    assert miner("check", "bad.zip", "--json", fails=True).json["status"] == "refused"
    assert "gone.zip" in miner("run", "gone.zip", "--json", fails=True).json["reasons"][0]
    monkeypatch.setattr(check, "TRAIN_EXTRA", ("absent_library",))
    report = miner("run", zipped(), "--json", fails=True).json
    assert report["score"] is None and "[train]" in report["reasons"][0]
    monkeypatch.setenv("PRISM_PROFILE", "live")
    assert "dev profile only" in miner("run", zipped(), "--no-jail", fails=True).err


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("stream.tokens_seen = 5", "tokens_seen"),
        ("stream.flops_spent += 5", "flops_spent"),
        ("setattr(stream, 'batches_yielded', 5)", "batches_yielded"),
        ("rows = getattr(stream, '_texts')", "_texts"),
        ("rows = read(ctx['dataset_path'])", "dataset_path"),
    ],
)
def test_training_around_the_meter_is_warned_of_unless_the_pin_wrote_it(line, word):
    files = {"a.py": f"stream = ctx['train_stream']\n{line}\n".encode()}
    [warning] = meter_warnings(Delta(files=files))
    assert warning.startswith("a.py:2:") and word in warning
    assert meter_warnings(Delta(files=files, before={"a.py": line.encode()})) == []


def test_honest_use_of_the_stream_is_not_warned_of():
    files = {path: text.encode() for path, text in example_files("hybrid").items()}
    files["a.py"] = b"stream.batch_size = 4\nself.tokens_seen = stream.tokens_seen\n"
    assert meter_warnings(Delta(files=files)) == []
    assert "train_stream" in meter_warnings(Delta(files={"a.py": files["a.py"]}))[0]
