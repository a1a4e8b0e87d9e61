import hashlib
import itertools

import pytest

from prism_core.errors import PrismError
from prism_core.outcome import Score
from prism_resources.store import anchors as stored
from prism_services.scoring.anchors import (
    activate,
    calibrate,
    catalogue,
    preregister,
    preregistrations,
)
from tests.api.client import Client
from tests.support.references import add_reference, add_set, add_variance, alter_sets
from tests.support.rows import ALICE, add_scored


@pytest.fixture(autouse=True)
def a_second_passes_at_each_step(monkeypatch):
    monkeypatch.setattr(stored, "now_ms", itertools.count(1000, 1000).__next__)


def in_use(platform):
    [version] = [each.version for each in catalogue(platform).anchors if each.in_use]
    return version


def test_a_dev_set_scores_its_dev_references(platform):
    reference = add_reference(platform)
    version, results = calibrate(platform, [reference], base=3)
    assert (version, results[reference].reasons) == (4, ())
    assert 400_000 < results[reference].lattice < 550_000
    assert add_set(platform) == 5


def test_only_a_clean_scored_run_of_this_competition_is_a_reference(platform):
    refused = {
        "no submission": "f" * 64,
        "not been measured": add_scored(platform.store, ALICE, Score(1)),
        "did not pass its review": add_reference(platform, verdict="cheat"),
        "another competition": add_reference(platform, competition_id="prism-v1"),
    }
    for cause, submission_id in refused.items():
        with pytest.raises(PrismError, match=cause):
            calibrate(platform, [add_reference(platform), submission_id], base=3)
    assert len(catalogue(platform).anchors) == 4


@pytest.mark.parametrize("step", [preregister, activate])
def test_a_placeholder_or_an_altered_set_goes_no_further(platform, step):
    add_set(platform)
    alter_sets(platform, content=b"{}")
    for version, cause in {3: "placeholder", 4: "no longer has its hash", 5: "no anchor"}.items():
        with pytest.raises(PrismError, match=cause):
            step(platform.store, version)


def test_activation_needs_a_preregistration_and_the_last_one_counts(platform):
    first, second = add_set(platform), add_set(platform)
    with pytest.raises(PrismError, match="prism anchors preregister 4"):
        activate(platform.store, first)
    for version in (second, first):
        preregister(platform.store, version)
    assert [each.version for each in preregistrations(platform.store).preregistrations] == [5, 4]
    assert in_use(platform) == 3
    for version in (first, second, first):
        activate(platform.store, version)
        assert in_use(platform) == version


def test_the_api_publishes_the_text_its_hash_and_times_that_a_repeat_does_not_move(platform):
    client = Client(platform)
    assert client.get("/v1/anchors").json()["seed_variance"] is None
    version = add_set(platform)
    assert client.get("/v1/preregistration").json() == {"preregistrations": []}
    for notes in ("first", "second"):
        preregister(platform.store, version, notes=notes)
        activate(platform.store, version)
    add_variance(platform, 0.25)

    body = client.get("/v1/anchors").json()
    assert [each["status"] for each in body["anchors"]] == ["placeholder"] * 4 + ["activated"]
    hashes = [hashlib.sha256(each["json"].encode()).hexdigest() for each in body["anchors"]]
    assert hashes == [each["prereg_hash"] for each in body["anchors"]]
    assert body["anchors"][4]["activated_at"] == "1970-01-01T00:00:02Z"
    assert body["seed_variance"]["clone_rate"] == 0.25
    assert client.get("/v1/preregistration").json()["preregistrations"] == [
        {"version": 4, "hash": hashes[4], "committed_at": "1970-01-01T00:00:01Z", "notes": "first"}
    ]
