import json
import os
import shutil
import sys
import time
import zipfile

import pytest

from harness.doctor import checks
from prism_cli.main import main
from prism_core import recipe
from prism_resources.dev_pin import FILES
from prism_resources.duties import Duties


@pytest.fixture
def archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "dev.zip", "w") as file:
        for path, text in FILES.items():
            file.writestr(f"wrapper/{path}", text)
    return tmp_path / "dev.zip"


@pytest.fixture
def in_process(monkeypatch, capsys, tmp_path):
    def run(*arguments):
        monkeypatch.setenv("PRISM_HOME", str(tmp_path / "home"))
        monkeypatch.setattr(sys, "argv", ["prism", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, capsys.readouterr().out

    return run


@pytest.mark.slow
def test_doctor_proves_every_property_here(prism):
    document = prism("doctor", "--json")
    assert document["ok"]
    assert [check["status"] for check in document["checks"]] == ["ok"] * 15, document


@pytest.mark.slow
def test_doctor_fails_a_live_host_whose_runs_would_have_no_gpu(in_process, monkeypatch):
    monkeypatch.setattr("harness.doctor.diagnosis.REMEDIES", {checks.torch: ""})
    monkeypatch.setattr("harness.doctor.diagnosis.best_kind", lambda: "bubblewrap")
    monkeypatch.setenv("PRISM_PROFILE", "live")
    monkeypatch.setenv("PRISM_POD_GPU_COUNT", "8")
    code, printed = in_process("doctor", "--json")
    _, torch = json.loads(printed)["checks"]
    assert (code, torch["status"]) == (1, "failed") and "a run needs 8" in torch["detail"]


def test_doctor_fails_with_the_remedy_when_bubblewrap_is_missing(in_process, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    status, printed = in_process("doctor")
    assert status == 1
    assert "To fix starts: Install bubblewrap 0.8" in printed


def test_doctor_shows_each_dutys_age_once_prism_has_run(in_process, monkeypatch, tmp_path):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)  # so that no jail is started
    assert json.loads(in_process("doctor", "--json")[1])["health"] is None
    (tmp_path / "home").mkdir()
    duties = Duties(tmp_path / "home/duties")
    duties.done("chain"), duties.done("seal")
    os.utime(duties.folder / "seal", (time.time() - 3 * 3600,) * 2)
    printed = " ".join(in_process("doctor")[1].split())
    assert "chain 0 min ago 15 min ok seal 180 min ago 120 min late audit never" in printed
    assert "GB of disk are free" in printed
    assert json.loads(in_process("doctor", "--json")[1])["health"]["duties"]["seal"]["age_s"] > 7200


def test_pin_refuses_another_tree_and_needs_no_other_live_setting(prism, archive, tmp_path):
    message = prism("pin", "--from", archive, fails=True, PRISM_PROFILE="live")
    assert f"{recipe.DEV.automodel_content_sha256}, not f8af64ef" in message
    assert list((tmp_path / "home" / "pins").iterdir()) == []
    assert (tmp_path / "home").stat().st_mode & 0o777 == 0o700


def test_pin_says_what_to_set_and_then_only_verifies(in_process, archive, monkeypatch, tmp_path):
    monkeypatch.setattr(recipe, "LIVE", recipe.DEV)
    out = tmp_path / "my pin"
    status, printed = in_process("pin", "--from", archive, "--out", out)
    assert (status, printed.splitlines()[-1]) == (0, f"export PRISM_AUTOMODEL_PIN_DIR='{out}'")

    monkeypatch.setenv("PRISM_AUTOMODEL_PIN_DIR", str(out))
    document = json.loads(in_process("pin", "--json")[1])
    assert (document["path"], document["staged"]) == (str(out), False)
