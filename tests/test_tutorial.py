"""Follows docs/tutorial.md as a reader would, taking every command from the page itself."""

import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import typer

from prism_cli.main import app
from prism_cli.options import LOCAL_API
from prism_resources.settings import variable_name
from tests.conftest import QUICK, ROOT
from tests.support.up import Up

PAGE = (ROOT / "docs/tutorial.md").read_text()
INSTALL = re.compile(r"python3 -m venv |\. \S+/bin/activate$|pip install ")
COMMANDS = [
    line
    for block in re.findall(r"^```sh\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
    for line in block.replace("\\\n", "").splitlines()
    if not INSTALL.match(line)
]
SMALL = {
    **QUICK,
    "source_screens": True,
    "train_flops_cap": 1.4e10,  # `compare --steps` scales this by its share of QUICK's steps
    "test_val_rows": 32,
    "test_train_minutes": 10,
    "dev_epoch_seconds": 3600,
}


class Terminal:
    """Runs shell lines one by one, and keeps the working folder from each line to the next."""

    def __init__(self, home):
        self.folder, self._note = home, home / ".pwd"

    def run(self, line, fails=False):
        script = f"{line} && pwd > {shlex.quote(str(self._note))}"
        done = subprocess.run(
            ["bash", "-c", script],
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        print(f"$ {line}\n{done.stderr}{done.stdout}")
        assert (done.returncode != 0) == fails, line
        self.folder = Path(self._note.read_text().strip())
        return done.stdout


def patch_in(path):
    with zipfile.ZipFile(path) as archive:
        return archive.read("automodel.patch").decode().splitlines()


def test_every_prism_command_of_the_tutorial_parses():
    parsed = set()
    for line in COMMANDS:
        program, *words = ("0" * 64 if word == "ID" else word for word in shlex.split(line))
        if program == "prism":
            command = typer.main.get_command(app)
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            command.make_context(command.name, words)
            parsed.add(command.name)
    assert parsed == {"init", "pack", "check", "run", "compare", "up", "submit", "watch", "status"}


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.timeout(1800)
def test_the_tutorial_leads_to_a_better_model_and_a_score(tmp_path, monkeypatch, shared):
    """Settings shrink the runs and name the real text. The competition listens on free ports."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for name, value in {**SMALL, "dataset_path": shared / "data/corpus/train.parquet"}.items():
        monkeypatch.setenv(variable_name(name), str(value))
    first, second, submission_id = Terminal(tmp_path), Terminal(tmp_path), None

    with contextlib.ExitStack() as stack:
        for line, following in zip(COMMANDS, [*COMMANDS[1:], None], strict=True):
            if following == "prism up":
                second.run(line)
            elif line == "prism up":
                up = stack.enter_context(Up(second.folder))
                up.wait_until_ready()
                monkeypatch.setenv("PRISM_API_URL", up.api_url)
            else:
                printed = first.run(re.sub(r"\bID\b", str(submission_id), line))
                if line.startswith("prism miner submit") and "--precheck" not in line:
                    submission_id = re.search(r"\b[0-9a-f]{64}\b", printed)[0]

        result = json.loads(first.run(f"prism miner status {submission_id} --json"))
        assert (result["status"], result["reasons"]) == ("terminated", [])
        assert f"{result['score']:,}" in printed and result["score"] > 0
        pages = {
            path: up.client.get(path).raise_for_status().text
            for path in re.findall(f"<{re.escape(LOCAL_API)}(/.*?)>", PAGE)
        }
        assert "/rules" in pages and "my-first-model" in pages["/submissions"]
        first.run("prism miner submit plain.zip --key-file dev.key", fails=True)  # its slot is used

    plain, better = (set(patch_in(first.folder / name)) for name in ("plain.zip", "better.zip"))
    assert {"+LR_TIMES_WIDTH = 0.2", "+MUON_LR = 0.003"} <= plain - better
    assert {"+LR_TIMES_WIDTH = 2.0", "+MUON_LR = 0.03"} <= better - plain
    comparison = json.loads((first.folder / "../comparison/comparison.json").read_text())
    assert (comparison["verdict"], len(comparison["pairs"])) == ("better", 3)
    assert comparison["b"]["submission_id"] == submission_id
    assert (first.folder / "../comparison/comparison.svg").is_file()
