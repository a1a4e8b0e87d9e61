"""`prism export`: when it is allowed, and that none of its claims is believed."""

import base64
import json
import re
import sys
from pathlib import Path
from unittest import mock

import pytest

from prism_core.errors import PrismError
from prism_core.rounds import Round
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from prism_services.evidence.export import export
from prism_services.evidence.folder import verify_folder
from prism_services.evidence.links import unpack_export
from prism_services.foundations.rounds import observe_chain
from tests.api.client import Client
from tests.conftest import ROOT
from tests.prism_cli.evidence.helpers import (
    edit,
    fails_naming,
    next_round,
)

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("evidence")]


def test_a_seed_is_in_no_response_and_no_export_before_its_reveal(run, tmp_path):
    assert (run.stored.launch_round, run.stored.round) == (1, 2)
    client = Client(run.platform)
    with run.platform.store.read() as tx:
        seed = tx.rounds.get(2).seed

    def routes_with_the_seed():
        routes = client.get("/openapi.json").json()["paths"]
        spellings = (seed, seed.hex().encode(), base64.b64encode(seed))
        bodies = {path: client.get(re.sub("{.*?}", run.id, path)).content for path in routes}
        return [path for path, body in bodies.items() if any(each in body for each in spellings)]

    observe_chain(run.platform, run.platform.chain)
    assert routes_with_the_seed() == []
    with pytest.raises(PrismError, match="round 2 is not revealed yet"):
        export(run.platform, run.id, tmp_path / "export")
    assert not (tmp_path / "export").exists()
    next_round(run.platform)
    assert routes_with_the_seed() == ["/v1/rounds"]


def test_an_export_needs_no_home_torch_or_dagster(run, prism, tmp_path):
    next_round(run.platform)
    (tmp_path / "out").mkdir()
    prism("export", run.id, "--out", "out")
    assert "not an empty folder" in prism("export", run.id, "--out", "out", fails=True)
    for name in (".DS_Store", "Thumbs.db", "._key.json"):
        for folder in ("out", "out/evidence"):
            (tmp_path / folder / name).write_text("left by a file manager")
    (tmp_path / "absent").mkdir()
    for package in ("torch", "dagster"):
        (tmp_path / "absent" / f"{package}.py").write_text("raise SystemExit('imported')")
    elsewhere = {"PRISM_HOME": str(tmp_path / "none"), "PYTHONPATH": str(tmp_path / "absent")}
    assert run.metrics["replay_digest"] in prism("verify", "out", **elsewhere)
    assert not (tmp_path / "none").exists()
    (tmp_path / "out" / "notes.txt").write_text("")
    with fails_naming("notes.txt"):
        verify_folder(tmp_path / "out")


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("format", 2),
        ("launch_round.seed", "0" * 64),
        ("exam_round.commitment", "0" * 64),
        ("exam_round", None),
        ("result.score", lambda score: score + 1),
        ("result.replay_digest", "0" * 64),
        ("result.grader_version", 0),
        ("result.verdict.verdict", "cheat"),
        ("result.scoring_version", 3),
        ("result.scoring_mode", "composite"),
        ("result.anchor_set", "{}"),
        ("result.corrections", [{"group": "g2", "task": "piqa", "row": 999, "answer": 0}]),
        ("result.corrections", [{"group": "g2", "task": "piqa", "row": 0, "answer": ["a"]}]),
    ],
)
def test_no_claim_of_an_export_is_believed(exported, place, value):
    edit(exported / "export.json", place, value)
    with fails_naming("export.json"):
        verify_folder(exported)


def test_an_export_is_tied_to_both_of_its_seeds(exported):
    path = exported / "export.json"
    claims = json.loads(path.read_bytes())
    edit(path, "exam_round", claims["launch_round"])
    with fails_naming("key.json was not drawn"):
        verify_folder(exported)
    edit(path, "launch_round", claims["exam_round"])
    with fails_naming("order.json has other probes"):
        verify_folder(exported)


def test_the_apis_export_of_a_real_run_verifies_and_names_no_path_of_the_master(original, tmp_path):
    home, row = original
    platform = Platform(Settings(home=home))
    with platform.store.read() as tx, mock.patch.object(Round, "is_revealed", True):
        corpus = Path(tx.runs.latest(row.id).subject.corpus.path).parent
        data = Client(platform).get(f"/v1/submissions/{row.id}/export").content
    platform.store.close()
    unpack_export(data, tmp_path)
    assert verify_folder(tmp_path).score == row.outcome.value
    text = "".join(path.read_text() for path in tmp_path.rglob("*.*"))
    assert [place for place in (home, corpus, ROOT, sys.prefix) if str(place) in text] == []
