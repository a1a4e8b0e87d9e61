import os
import time

import psutil
import pytest

from prism_cli.serving import supervisor
from prism_cli.serving.supervisor import Child
from tests.support.up import is_alive

pytestmark = pytest.mark.slow

LEAVES_A_PROCESS = """
import subprocess
print(subprocess.Popen(["sleep", "600"]).pid, flush=True)
raise SystemExit(7)
"""


def until(look):
    while not (found := look()):
        time.sleep(0.02)
    return found


def test_a_child_that_ends_takes_its_processes_along_and_starts_again_ever_later(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(supervisor, "FIRST_PAUSE_S", 0.01)
    (tmp_path / "doomed.py").write_text(LEAVES_A_PROCESS)
    child = Child("api", ["doomed"], {**os.environ, "PYTHONPATH": str(tmp_path)}, tmp_path / "logs")
    until(child.ending)
    left = psutil.Process(int((tmp_path / "logs/api.log").read_text()))
    assert is_alive(left)

    news = [until(child.revive), until(child.revive)]
    said = f"the api process ended with status 7; see {tmp_path}/logs/api.log. It starts again in"
    assert news == [f"{said} 0.02 s.", f"{said} 0.04 s."]
    until(lambda: not is_alive(left))
    assert len((tmp_path / "logs/api.log").read_text().split()) == 2
