"""A seed is revealed once it can help no run, and not before."""

import hashlib

import pytest

from prism_services.foundations.rounds import current_round, observe_chain
from prism_services.runs import launch
from prism_services.screening.screen import screen
from tests.api.client import Client
from tests.support import pipeline
from tests.support.toys import toy


@pytest.fixture
def platform(make_platform, database_url):
    return make_platform(round_epochs=1, database_url=database_url)


def next_round(platform):
    platform.chain.advance()
    observe_chain(platform, platform.chain)


def revealed(platform):
    rounds = Client(platform).get("/v1/rounds").json()["rounds"]
    return sorted(round["number"] for round in rounds if round["seed"])


def test_the_seed_that_is_revealed_is_the_one_committed_to(platform):
    client, epoch = Client(platform), observe_chain(platform, platform.chain).epoch
    [opened] = client.get("/v1/rounds").json()["rounds"]
    commitment = hashlib.sha256(current_round(platform.store).seed).hexdigest()
    assert opened == {
        "number": 1, "first_epoch": epoch, "last_epoch": epoch,
        "commitment": commitment, "seed": None,
    }  # fmt: skip
    next_round(platform)
    [closed] = client.get("/v1/rounds?offset=1").json()["rounds"]
    assert hashlib.sha256(bytes.fromhex(closed["seed"])).hexdigest() == commitment
    assert revealed(platform) == [1]


@pytest.mark.parametrize("end", ["harvested", "failed"])
def test_a_run_holds_back_its_own_two_rounds_until_it_ends(platform, end):
    submission_id = pipeline.submit(platform, toy())
    with platform.store.write() as tx:
        run = tx.runs.open(submission_id, backend="local", order="{}", launch_round=1)
        tx.runs.update(run.id, state="training")
    next_round(platform)
    assert revealed(platform) == []
    next_round(platform)
    with platform.store.write() as tx:
        tx.runs.update(run.id, round=3, state="examining")
    next_round(platform)
    assert revealed(platform) == [2]
    with platform.store.write() as tx:
        tx.runs.update(run.id, state=end)
    observe_chain(platform, platform.chain)
    assert revealed(platform) == [1, 2, 3]


def test_a_round_that_ends_during_a_launch_is_not_used(platform, monkeypatch):
    submission_id, submitted = pipeline.submit(platform, toy()), launch.training_subject
    screen(platform, platform.reviewer, submission_id)
    monkeypatch.setattr(
        launch, "training_subject", lambda *args: next_round(platform) or submitted(*args)
    )
    monkeypatch.setattr(platform.compute.own, "start", lambda pod_id, phase: None)
    assert launch.launch(platform, platform.compute, submission_id).launch_round == 3
    assert revealed(platform) == [1, 2]
