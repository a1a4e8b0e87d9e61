"""What a miner is told once a submission has ended, and that the intake then agrees with it."""

import pytest

from prism_core import lifecycle
from prism_core.lifecycle import BLOCKED_WINDOW_MS, Status
from prism_resources.clock import now_ms
from prism_resources.store.schema import slots
from prism_services.runs.steps import fail, reject
from tests.api.client import refusal
from tests.api.pages_data import add_ended
from tests.api.test_pages import words
from tests.support.rows import ALICE, add_row


def advice(client, submission_id):
    return client.get(f"/v1/submissions/{submission_id}").json()["submission"]["advice"]


def test_each_ending_names_its_cause_the_slot_and_the_next_step(platform, client):
    for number, (fault, *told) in enumerate([
        (None, "was rejected", "slot is spent", "register another hotkey"),
        (lifecycle.OPERATOR, "no fault of the patch", "slot is open", "same ZIP again"),
        (lifecycle.TRAIN_SCRIPT, "in its own code", "slot is open", "Fix the error"),
        (lifecycle.INSTALL_DEPS, "its packages", "slot is open", "Fix the error"),
        (lifecycle.PAYER, "provider account", "slot is open", "key and balance"),
        (lifecycle.IN_EXAM, "during its exam", "open only until", "Fix the error"),
        (lifecycle.CANCELLED_IN_EXAM, "cancelled", "open only until", "same ZIP again"),
    ], 1):  # fmt: skip
        submission_id = add_ended(platform, f"{number:064x}", fault)
        for text in (advice(client, submission_id), words(client, f"/submissions/{submission_id}")):
            assert all(each in text for each in told), text


def test_the_advice_follows_the_slot_as_it_is_now(platform, client):
    ended = add_ended(platform, ALICE, lifecycle.IN_EXAM)
    with platform.store.write() as tx:
        tx.connection.execute(slots.update().values(since_ms=now_ms() - BLOCKED_WINDOW_MS - 1))
    assert "slot closed at" in (text := advice(client, ended)) and "another hotkey" in text
    with platform.store.write() as tx:
        tx.slots.claim(ALICE, later := add_row(tx))
    assert f"gone to submission {later[:12]}" in advice(client, ended)
    assert advice(client, later) is None


@pytest.mark.parametrize("kind", ["exam", "cancellation"])
def test_a_retry_is_advised_only_if_the_intake_would_take_it(platform, client, kind):
    submission_id = client.submit().json()["submission_id"]
    with platform.store.write() as tx:
        row = tx.submissions.get(submission_id)
        fail(tx, row, lifecycle.OPERATOR, "no jail", retry=False)
        for _ in range(lifecycle.MAX_TRIES[kind]):
            tx.slots.note_try(row.owner, kind)
    text, answer = advice(client, submission_id), client.submit()
    if kind == "exam":
        assert "same ZIP again" in text and answer.json()["status"] == "queued"
    else:
        assert refusal(answer) == (409, "retry_exhausted") and answer.json()["error"] in text


def test_a_rejected_zip_sent_again_is_told_so_under_the_same_status(platform, client):
    submission_id = client.submit().json()["submission_id"]
    with platform.store.write() as tx:
        tx.submissions.move(submission_id, Status.SIMILARITY)
        reject(tx, tx.submissions.get(submission_id), {}, "a copy")
    again = client.submit()
    assert (again.status_code, again.json()["status"]) == (200, "already-queued")
    assert again.json()["submission_status"] == "rejected"
    assert "was rejected" in again.json()["note"] == advice(client, submission_id)
