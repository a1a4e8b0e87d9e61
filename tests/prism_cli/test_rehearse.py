"""`prism rehearse`, with a model shrunk by the dev profile's knobs."""

import json
import os
import subprocess
import sys

import pytest

from prism_core.intake import write_zip
from prism_core.recipe import LIVE, RECIPES
from prism_resources.settings import Settings, variable_name
from prism_services.operations.hand_run import OutputFolder
from prism_services.operations.rehearsal import rehearse
from tests.fakes.container import needs_root
from tests.fakes.lium import KEY, FakeLium
from tests.support.sshd import sshd  # noqa: F401
from tests.support.toys import toy

pytestmark = pytest.mark.slow

SMALL = {"test_min_params": 0, "test_val_rows": 4, "seq_len": 32, "jail_threads": 1}
ARCH = {"d_model": 16, "n_layer": 1, "n_head": 2, "mlp_hidden": 32}


def command(tmp_path, *arguments, **settings):
    given = {**SMALL, "home": tmp_path / "home", "flops_probe_samples": 0, **settings}
    environment = os.environ | {variable_name(name): str(value) for name, value in given.items()}
    line = [sys.executable, "-P", "-m", "prism_cli", *map(str, arguments), "--json"]
    done = subprocess.run(line, env=environment, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, json.loads(done.stdout)


def by_name(checks):
    return {check["name"]: check for check in checks}


def test_the_reference_on_a_cpu_is_projected_not_to_fit_and_nothing_is_stored(tmp_path, dev_corpus):
    settings = {"dataset_path": dev_corpus, "test_arch": json.dumps(ARCH), "train_flops_cap": 1e13}
    code, found = command(tmp_path, "rehearse", "--steps", 3, **settings)
    checks, projected = by_name(found["checks"]), found["projected"]
    assert (code, found["ok"], checks["gpu"]["status"]) == (1, False, "failed")
    assert found["n_params"] > 16 * 50_304 and "3 steps" in checks["training"]["detail"]
    for name in ("recipe", "pin", "corpus", "rows", "left out"):
        assert checks[name]["status"] == "warning"
    assert checks["exam"]["status"] == "ok" and "g1, g2, g3, g4, g5, g6, g7, g8" in str(checks)
    assert projected["spend_fraction"] == pytest.approx(1) and 0 < projected["train_hours"] < 4
    assert projected["peak_disk_gb"] > 12 * 4 * found["n_params"] / 1e9
    assert projected["usd"] > 8 * projected["train_hours"] and projected["exam_minutes"] > 0
    assert not (tmp_path / "home/prism.sqlite").exists()
    assert not any((tmp_path / "home/rehearsals").iterdir())


def test_a_miners_crash_under_live_is_told_with_its_stage(tmp_path, dev_corpus):
    (tmp_path / "toy.zip").write_bytes(write_zip(toy("def build_model(ctx):\n    1 / 0\n")))
    arguments = ("miner", "run", tmp_path / "toy.zip", "--live")
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/README.md").write_text("not the pin\n")
    settings = {"dataset_path": dev_corpus, "automodel_pin_dir": tmp_path / "tree"}
    code, report = command(tmp_path, *arguments, **settings)
    assert "tree is not the recipe's" in by_name(report["checks"])["pin"]["detail"]
    assert (code, report["status"], report["score"]) == (1, "failed", None)
    assert "at stage build: ZeroDivisionError" in by_name(report["checks"])["build"]["detail"]


def test_over_ssh_the_size_is_the_live_recipes(tmp_path, dev_corpus, sshd):  # noqa: F811
    (tmp_path / "toy.zip").write_bytes(write_zip(toy()))
    arguments = ("rehearse", tmp_path / "toy.zip", "--compute", "ssh")
    settings = {**sshd.settings, "dataset_path": dev_corpus, "test_min_params": ""}
    code, found = command(tmp_path, *arguments, **settings)
    assert (
        code == 1
        and "under the floor of 850,000,000" in by_name(found["checks"])["build"]["detail"]
    )
    assert not any((tmp_path / "box/rehearsals").iterdir())


@needs_root
@pytest.mark.long
def test_on_lium_small_batches_are_projected_to_waste_the_budget(tmp_path, dev_corpus, monkeypatch):
    monkeypatch.setitem(RECIPES, "live", LIVE.model_copy(update={"needs_gpu": False}))
    (tmp_path / "key").write_text(KEY)
    with FakeLium(tmp_path / "lium", containers=True) as lium:
        settings = Settings(
            home=tmp_path / "home",
            dataset_path=dev_corpus,
            lium_api_key_file=tmp_path / "key",
            test_skip_preflight=True,
            **SMALL | lium.settings(),
        )
        keeping = OutputFolder(tmp_path, everything=True)
        done = rehearse(settings, toy(), where="lium", steps=2, output=keeping, progress=print)
        assert len(lium.rents) == 1 and lium.pods() == []
    checks = {check.name: check for check in done.checks}
    assert checks["jail"].detail.startswith("seccomp") and (tmp_path / "checkpoint").is_dir()
    assert checks["budget"].status == "failed" and "the step cap" in checks["budget"].detail
    per_token = done.run.harvest.training.budget.flops_per_token
    assert done.projected.spend_fraction == pytest.approx(20_000 * 8 * 32 * per_token / 3e18)
    assert "at $5.5 an hour" in checks["dollars"].detail


def test_a_sold_out_lium_is_not_waited_for(tmp_path, dev_corpus):
    (tmp_path / "key").write_text(KEY)
    with FakeLium(tmp_path / "lium") as lium:
        lium.sold_out = True
        settings = {"lium_api_key_file": tmp_path / "key", "dataset_path": dev_corpus}
        code, found = command(
            tmp_path, "rehearse", "--compute", "lium", **settings | lium.settings()
        )
    assert code == 1 and found["error"].startswith("Lium has no offer that fits")


def test_lium_is_rented_only_on_the_operators_own_key(tmp_path):
    code, found = command(tmp_path, "rehearse", "--compute", "lium", lium_url="http://127.0.0.1:9")
    assert (code, found["ok"]) == (1, False) and "PRISM_LIUM_API_KEY_FILE" in found["error"]
