import hashlib

import pytest

from prism_core.hotkeys import to_ss58
from prism_core.intake import new_files_patch
from prism_core.lifecycle import (
    CANCELLED,
    CANCELLED_IN_EXAM,
    IN_EXAM,
    MAX_TRIES,
    OPERATOR,
    TRAIN_SCRIPT,
    Status,
)
from prism_core.metagraph import Metagraph, Participant
from prism_core.submission import Rental
from prism_resources.store import schema
from prism_services.runs.steps import fail, reject
from tests.api.client import ADMIN, MINER, PATH, RIVAL, Client, refusal
from tests.api.test_intake import ID, NEW, adding, make_it_fail, stored
from tests.support.rows import add_row

pytestmark = pytest.mark.slow


@pytest.fixture
def platform(make_platform, admin_tokens):
    return make_platform(admin_tokens_file=admin_tokens)


def add_run(platform, **columns):
    with platform.store.write() as tx:
        number = tx.rounds.current().number
        run = tx.runs.open(ID, backend="lium", order="{}", launch_round=number)
        return tx.runs.update(run.id, **columns)


def test_admin_routes_need_a_listed_token(client, make_platform, admin_tokens):
    path = f"/v1/admin/gating/{MINER.hotkey}/reset"
    for given in ("", "Bearer", "Bearer # a comment", "Bearer secon", "Basic second"):
        response = client.post(path, headers={"Authorization": given})
        assert refusal(response) == (401, "unauthorized")
    assert client.post(path, headers=ADMIN).json() == {"ok": True, "hotkey": MINER.hotkey}
    admin_tokens.write_text("# none\n\n")
    for closed in (client, Client(make_platform())):
        assert refusal(closed.post(path, headers=ADMIN)) == (503, "auth_unconfigured")


def test_only_its_signer_or_the_operator_retries_and_only_a_failure(client, platform):
    assert refusal(client.ask(ID, "retry")) == (404, "unknown_submission")
    client.submit()
    assert refusal(client.ask(ID, "retry")) == (409, "not_failed")
    make_it_fail(platform, TRAIN_SCRIPT)
    assert refusal(client.ask(ID, "retry", key=None)) == (401, "missing_signature")
    assert refusal(client.ask(ID, "retry", key=RIVAL)) == (403, "hotkey_mismatch")
    assert refusal(client.ask(ID, "retry", {"Authorization": "Bearer x"})) == (401, "unauthorized")
    response = client.ask(ID, "retry", ADMIN, key=None)
    assert (response.status_code, response.json()["status"]) == (202, "queued")
    assert (stored(client)["status"], stored(client)["score"]) == ("queued", None)
    assert refusal(client.submit(adding(NEW))) == (409, "submission_gated")


def test_a_retry_takes_no_held_or_rejected_slot_until_it_is_reset(client, platform):
    def refusals():
        return {refusal(client.ask(ID, "retry", headers)) for headers in ({}, ADMIN)}

    client.submit()
    make_it_fail(platform, TRAIN_SCRIPT)
    second = client.submit(adding(NEW)).json()["submission_id"]
    assert refusals() == {(409, "submission_gated")}
    with platform.store.write() as tx:
        tx.submissions.move(second, Status.SIMILARITY)
        reject(tx, tx.submissions.get(second), {}, "copied")
    assert refusals() == {(409, "submission_gated")}
    client.post(f"/v1/admin/gating/{to_ss58(MINER.hotkey)}/reset", headers=ADMIN)
    assert client.ask(ID, "retry").status_code == 202


def test_ending_ones_own_exam_buys_only_so_many_more(client, platform):
    client.submit()
    with platform.store.read() as tx:
        number = tx.rounds.current().number
    for sitting in range(1, MAX_TRIES["exam"] + 1):
        add_run(platform, state="failed", round=number)
        make_it_fail(platform, IN_EXAM)
        assert (client.ask(ID, "retry").status_code == 202) == (sitting < MAX_TRIES["exam"])
    assert refusal(client.ask(ID, "retry")) == refusal(client.submit()) == (409, "retry_exhausted")
    assert client.ask(ID, "retry", ADMIN).status_code == 202
    with platform.store.write() as tx:
        fail(tx, tx.submissions.get(ID), OPERATOR, "the pod died", retry=False)
    assert client.ask(ID, "retry").status_code == 202


def test_cancelling_marks_the_row_until_it_is_queued_again(client, platform):
    client.submit()
    assert refusal(client.ask(ID, "cancel", key=RIVAL)) == (403, "hotkey_mismatch")
    assert client.ask(ID, "cancel").status_code == 202
    assert stored(client)["status"] == "queued" and stored(client)["cancel_asked_at_ms"]
    make_it_fail(platform, TRAIN_SCRIPT)
    assert refusal(client.ask(ID, "cancel")) == (409, "not_cancellable")
    client.ask(ID, "retry")
    assert stored(client)["cancel_asked_at_ms"] is None
    with platform.store.write() as tx:
        tx.submissions.move(ID, Status.SCORING)
    assert refusal(client.ask(ID, "cancel")) == (409, "not_cancellable")


def test_following_the_logs_misses_and_repeats_nothing(client, platform):
    page = {"next_since": 0}

    def more():
        page.update(client.get(f"{PATH}/{ID}/logs?since={page['next_since']}").json())
        return [each["line"] for each in page["logs"]]

    assert refusal(client.get(f"{PATH}/{ID}/logs")) == (404, "not_found")
    client.submit()
    assert (more(), more(), page["live"], page["poll_hint_ms"]) == (["queued"], [], True, 2000)
    for lines in (["one", "two"], ["three"]):
        with platform.store.write() as tx:
            tx.logs.append(ID, lines)
        assert more() == lines
    make_it_fail(platform, TRAIN_SCRIPT)
    assert (more(), page["live"], page["poll_hint_ms"]) == ([], False, 0)
    assert refusal(client.get(f"{PATH}/{ID}/logs?since=-1")) == (400, "invalid_request")


def test_jobs_are_the_unfinished_and_those_with_a_pod(client, platform):
    with platform.store.write() as tx:
        ran = add_row(tx, status=Status.TERMINATED, pod_id="pod")
        add_row(tx, status=Status.REJECTED)
        waiting = add_row(tx)
    jobs = client.get("/v1/jobs").json()["jobs"]
    assert [(job["submission_id"], job["pod_id"]) for job in jobs] == [
        (waiting, None),
        (ran, "pod"),
    ]


def test_the_detail_shows_each_runs_cost_and_a_receipt(client, platform):
    client.submit()
    assert (stored(client)["runs"], stored(client)["receipt"]) == ([], None)
    rental = Rental(
        provider_pod_id="p", gpu="B200", gpu_count=1, usd_per_hour=5, image="used", rented_at_ms=0
    )
    add_run(platform, state="failed", rental=rental, released_at_ms=1, cost_usd=2.5)
    run = add_run(platform, state="harvested", rental=rental)
    with platform.store.write() as tx:
        stored_as = {"run_id": run.id, "metrics": {"b": 1, "a": 2}}
        tx.connection.execute(schema.run_metrics.insert().values(stored_as))
    detail = stored(client)
    costs = [(each["cost_usd"], each["termination_verified"]) for each in detail["runs"]]
    assert costs == [(2.5, True), (None, False)]
    assert detail["receipt"] == {
        "provider": "lium",
        "pod_id": run.pod_id,
        "image_digest": "used",
        "submission_hash": ID,
        "metrics_hash": hashlib.sha256(b'{"a":2,"b":1}').hexdigest(),
        "termination_verified": False,
    }


def test_the_terms_name_the_compute(make_platform):
    image = f"pod@sha256:{'0' * 64}"
    platform = make_platform(compute="lium", pod_image_ref=image)
    status, recipe = (Client(platform).get(f"/v1/{name}").json() for name in ("status", "recipe"))
    assert status["compute"] == ["lium"] and status["backend"].startswith("lium/")
    assert "B200" in status["lium_capacity_note"] and "B200" not in status["verda_capacity_note"]
    assert recipe["pod_image_ref"] == image
    assert recipe["pod_lifetime_hours_cap"] > recipe["train_hours_cap"]


def test_the_status_names_the_card_that_is_really_rented(make_platform):
    status = Client(make_platform(compute="lium", pod_gpu_count=4)).get("/v1/status").json()
    assert "4 x RTX 5090" in status["lium_capacity_note"]


def test_tries_are_counted_by_coldkey_whatever_the_patch_or_the_hotkey(
    client, platform, monkeypatch
):
    keys = enumerate((MINER, RIVAL), 1)
    members = [Participant(uid=uid, hotkey=key.hotkey, coldkey="cc" * 32) for uid, key in keys]
    with platform.store.write() as tx:
        tx.epochs.add(Metagraph(epoch=1, block=1, participants=members))

    def send(comment, key=MINER):
        return client.submit(adding(new_files_patch({"note.md": f"{comment}\n"})), key=key)

    for number in range(MAX_TRIES["exam"]):
        id = send(number).json()["submission_id"]
        assert client.ask(id, "cancel").status_code == 202
        with platform.store.write() as tx:
            fail(tx, tx.submissions.get(id), CANCELLED_IN_EXAM, "cancelled by its miner")
    assert refusal(send("more")) == refusal(send("more", RIVAL)) == (409, "retry_exhausted")
    assert "3 exams that ended without a score in 7 days" in send("more").json()["error"]
    monkeypatch.setattr("prism_services.intake.slots.TRIES_WINDOW_MS", 0)
    assert send("more", RIVAL).status_code == 202


def test_cancelling_always_works_but_sending_again_does_not(client, platform):
    client.submit()
    for number in range(1, MAX_TRIES["cancellation"] + 1):
        assert client.ask(ID, "cancel").status_code == 202
        make_it_fail(platform, CANCELLED)
        assert (client.submit().status_code == 202) == (number < MAX_TRIES["cancellation"])
    assert "10 cancellations" in client.submit(adding(NEW)).json()["error"]


@pytest.mark.parametrize(("payer", "counted"), [("miner", 1), ("operator", 0)])
def test_a_pod_lost_in_its_exam_counts_only_if_the_miner_held_it(client, platform, payer, counted):
    client.submit()
    with platform.store.write() as tx:
        for status in (Status.PROVISIONING, Status.RUNNING):
            tx.submissions.move(ID, status)
        run = tx.runs.open(ID, backend="lium", payer=payer, launch_round=1)
        tx.runs.update(run.id, state="failed", round=1)
        fail(tx, row := tx.submissions.get(ID), OPERATOR, "the pod died")
        assert len(tx.slots.tries(row.owner, "exam", since_ms=0)) == counted
