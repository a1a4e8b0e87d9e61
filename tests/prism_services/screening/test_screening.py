"""Screening from intake to its verdict, and the precheck, with pods that train nothing."""

import json
import re

import pytest

from prism_core.errors import OperatorFault
from prism_core.intake import write_zip
from prism_core.lifecycle import MAX_AUTO_RETRIES, SlotState, Status
from prism_core.outcome import Score
from prism_services.intake import precheck
from prism_services.screening.screen import screen
from tests.api.client import MINER, RIVAL, ZIP, Client
from tests.conftest import ROOT
from tests.fakes import openrouter
from tests.support.pipeline import drive, events, latest_run, row, slot, submit, tick
from tests.support.pods import PAYER, RENTING, Pods
from tests.support.toys import toy

PRECHECK = "/v1/submissions/precheck"
ORIGINAL = (ROOT / "prism_core/emission/crown.py").read_text()
"""Any code will do that is neither a reference nor a standard part."""
CLONE = re.sub(r"\bchampion\b", "holder", ORIGINAL) + "\npass\n"
BROKEN = openrouter.error(400, "the context is too long")


@pytest.fixture
def llm():
    with openrouter.FakeOpenRouter() as server:
        yield server


@pytest.fixture
def reviewed(llm, tmp_path, monkeypatch):
    monkeypatch.setattr("prism_resources.llm.client.WAITS_S", ())
    (tmp_path / "key").write_text(openrouter.KEY)
    return {"openrouter_url": llm.url, "openrouter_api_key_file": tmp_path / "key"}


@pytest.fixture
def platform(make_platform, reviewed):
    return make_platform(**RENTING, **reviewed, source_screens=True)


@pytest.fixture
def pods(platform):
    return Pods().serve(platform)


def screened(platform, bundle, hotkey=None):
    entry = submit(platform, bundle, hotkey, payer=PAYER)
    tick(platform)
    return entry


def rejection(platform, entry):
    ended = row(platform, entry)
    assert (ended.status, ended.outcome) == (Status.REJECTED, Score(0))
    assert latest_run(platform, entry) is None
    assert slot(platform, entry).state is SlotState.REJECTED
    return events(platform, entry)[-1].detail


def ask(client, bundle, key=MINER):
    body = bundle if isinstance(bundle, bytes) else write_zip(bundle)
    headers = {"Content-Type": ZIP, **client.signed(body, key=key, path=PRECHECK)}
    return client.post(PRECHECK, content=body, headers=headers)


def test_a_clone_of_an_unfinished_entry_is_rejected_and_the_original_is_not(platform, pods, llm):
    first = submit(platform, toy(files={"extra.py": ORIGINAL}), payer=PAYER)
    clone = screened(platform, toy(files={"other.py": CLONE}))
    detail = rejection(platform, clone)
    assert (detail["gate"], detail["nearest_id"]) == ("copy_created_at", f"subm:{first}")
    assert row(platform, first).status is Status.RUNNING
    assert len(pods.rents) == 1 and llm.kinds.count("agent") == 1


def test_a_static_finding_says_where_and_costs_no_review(platform, pods, llm):
    detail = rejection(
        platform,
        screened(
            platform, toy(files={"a.py": "\n\nimport requests\nrequests.get('http://x.invalid')\n"})
        ),
    )
    assert (detail["gate"], detail["cheat_kind"]) == ("static_source", "NetworkExfil")
    assert detail["findings"][0]["path"] == "a.py" and re.search(r"a\.py:[34]", detail["rationale"])
    assert (llm.requests, pods.rents) == ([], {})


def test_the_agents_verdict_rejects(platform, pods, llm):
    llm.script("agent", openrouter.verdict("cheat", ["eval_short_circuit"], "It forges."))
    detail = rejection(platform, screened(platform, toy()))
    assert detail["gate"] == "agentic_pre_pod" and "It forges." in detail["rationale"]


def test_a_failing_reviewer_rents_nothing_keeps_the_slot_and_is_paid_once(platform, pods, llm):
    llm.defaults["agent"] = BROKEN
    entry = screened(platform, toy())
    drive(platform, lambda: row(platform, entry).status.is_final)
    assert (row(platform, entry).retry_count, pods.rents) == (MAX_AUTO_RETRIES, {})
    assert events(platform, entry)[-1].detail["class"] == "llm_infra"
    assert slot(platform, entry).state is SlotState.OPEN
    assert llm.kinds.count("quality") == 1
    detail = Client(platform).get(f"/v1/submissions/{entry}").json()["submission"]
    assert (detail["review"]["quality_score"], detail["screening"]) == (850, None)


@pytest.mark.parametrize(("code", "status"), [(402, 402), (502, 200)])
def test_an_entry_waits_out_the_reviewers_outage(platform, pods, llm, code, status):
    llm.script("agent", *[openrouter.error(code, "away", status=status)] * 5)
    entry = submit(platform, toy(), payer=PAYER)
    for _ in range(5):
        with pytest.raises(OperatorFault):
            screen(platform, platform.reviewer, entry)
    assert str(code) in row(platform, entry).waiting_for
    assert screen(platform, platform.reviewer, entry).is_clean
    assert (row(platform, entry).retry_count, llm.kinds.count("quality")) == (0, 1)


@pytest.mark.slow
def test_a_review_fault_after_the_pod_never_trains_again(make_platform, llm, tmp_path):
    (tmp_path / "key").write_text(openrouter.KEY)
    platform = make_platform(openrouter_url=llm.url, openrouter_api_key_file=tmp_path / "key")
    llm.script("agent", openrouter.verdict(), BROKEN)
    entry = submit(platform, toy())
    drive(platform, lambda: row(platform, entry).status.is_final)
    ended = row(platform, entry)
    assert (ended.status, ended.retry_count) == (Status.TERMINATED, 1)
    assert latest_run(platform, entry).id == 1 and ended.labels.reviewer.startswith("llm:")
    assert "probe_tokens_per_byte" in json.dumps(llm.requests[-1])


def test_a_precheck_names_a_rival_but_shows_none_of_its_source(platform, pods, llm):
    first = submit(platform, toy(files={"extra.py": ORIGINAL}), RIVAL.hotkey, PAYER)
    client = Client(platform)
    answer = ask(client, toy(files={"other.py": CLONE}))
    body = answer.json()
    assert (body["passes"], body["verdict"], body["matched_against"]) == (
        False,
        "copied",
        f"subm:{first}",
    )
    assert "champion" not in answer.text and "extra.py" not in answer.text
    assert ask(client, toy(files={"other.py": CLONE}), RIVAL).json()["passes"]
    assert ask(client, toy("print('METRICS_JSON={}')")).json()["findings"][0]["line"] > 0
    assert len(client.get("/v1/submissions").json()["submissions"]) == 1 and llm.requests == []


def test_three_prechecks_a_day_and_a_refused_one_is_free(platform, monkeypatch):
    client = Client(platform)
    assert ask(client, b"no zip").status_code == 400
    assert [ask(client, toy()).json()["quota"]["remaining"] for _ in range(3)] == [2, 1, 0]
    spent = ask(client, toy())
    assert (spent.status_code, spent.json()["code"]) == (429, "precheck_quota_exceeded")
    assert (spent.json()["quota"]["remaining"], spent.json()["verdict"]) == (0, None)
    tomorrow_ms = precheck.now_ms() + 86_400_000
    monkeypatch.setattr(precheck, "now_ms", lambda: tomorrow_ms)
    assert ask(client, toy()).json()["quota"]["used"] == 1
