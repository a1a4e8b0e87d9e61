import hashlib
import json

import pytest
from typer.testing import CliRunner

from prism_cli.main import app
from prism_core.errors import OperatorFault, PrismError
from tests.support.references import add_reference, add_variance


@pytest.fixture
def run(platform):
    def invoke(*arguments, **variables):
        env = {"PRISM_HOME": str(platform.home.root), **variables}
        result = CliRunner().invoke(app, arguments, env=env, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    return invoke


def test_from_references_to_an_active_set(platform, run):
    ids = [add_reference(platform) for _ in range(3)]
    made = run("anchors", "calibrate", "--from", ids[0], ids[1], "--from", ids[2], "--json")
    assert (made["version"], made["status"], {*made["references"]}) == (4, "calibrated", {*ids})
    assert hashlib.sha256(run("anchors", "show", "v4").encode()).hexdigest() == made["prereg_hash"]
    assert run("anchors", "preregister", "4", "--json")["status"] == "preregistered"
    assert "keeps v2 in use" in run("anchors", "activate", "v4", PRISM_ANCHOR_VERSION="2")
    assert "v4 (in use)" in run("anchors", "list")
    assert ids[0][:12] in run("anchors", "calibrate", "--from", ids[0], "--base", "v4")


def test_the_list_says_whether_the_variance_allows_sig(platform, run):
    assert "has not been measured" in run("anchors", "list")
    add_variance(platform, 0.21)
    assert "in 21.0% of rounds. That is not under the 5%" in run("anchors", "list")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("show latest", "not a version"),
        ("replicate --example dense --submission a", "not both"),
        ("replicate --example sparse", "no example"),
        ("replicate --submission a", "no submission"),
    ],
)
def test_a_mistake_is_named(run, arguments, cause):
    with pytest.raises(PrismError, match=cause):
        run("anchors", *arguments.split())


def test_the_api_does_not_start_under_a_rule_that_cannot_score(run, monkeypatch):
    monkeypatch.setattr("prism_cli.serving.http.serve_forever", lambda *_: None)
    run("api")
    with pytest.raises(OperatorFault, match="no anchor set v9"):
        run("api", PRISM_ANCHOR_VERSION="9")
