import pytest

from prism_core.hotkeys import to_ss58
from prism_core.lifecycle import Status
from prism_core.outcome import NoScore, Reason, Score
from prism_services.emission.leaves import compose_leaves, deliver_leaves
from prism_services.foundations.rounds import observe_chain
from tests.api.client import PATH, Client, refusal
from tests.support.rows import ALICE, BOB, add_row, add_scored

ODD_REQUESTS = {
    "?limit=0": 400,
    "?limit=many": 400,
    f"?limit={10**30}": 200,
    "?offset=-1": 400,
    f"?offset={10**30}": 400,
    "?status=bogus": 400,
    "?status=%00": 400,
    "?status=&miner=": 200,
    "?limit=": 400,
    "?miner=%00%ff": 400,
    f"?miner={'%C3%A9' * 48}": 400,
    "/%00": 404,
    "/%ed%a0%80": 404,
    f"/{'a' * 5000}": 404,
    "/%00/events": 200,
}


def test_the_list_is_newest_first_and_can_be_filtered(client, platform):
    with platform.store.write() as tx:
        old, middle, new = add_row(tx, ALICE), add_row(tx, BOB), add_row(tx, ALICE)
        tx.submissions.move(middle, Status.FAILED)

    def ids(**query):
        return [row["id"] for row in client.get(PATH, params=query).json()["submissions"]]

    assert ids() == [new, middle, old]
    assert ids(miner=to_ss58(ALICE)) == [new, old]
    assert ids(status="failed") == ids(limit=1, offset=1) == [middle]


@pytest.mark.parametrize(
    ("outcome", "shown"),
    [
        (Score(0), {"kind": "score", "value": 0}),
        (NoScore(Reason.CHALLENGE_INTERNAL), {"kind": "no_score", "reason": 6}),
    ],
)
def test_a_score_is_shown_with_its_labels(client, platform, outcome, shown):
    submission_id = add_scored(platform.store, ALICE, outcome)
    (row,) = client.get(PATH).json()["submissions"]
    assert row["score"] == shown
    assert (row["labels"]["profile"], row["labels"]["audited"]) == ("dev", False)
    assert row.items() <= client.get(f"{PATH}/{submission_id}").json()["submission"].items()


def test_the_detail_has_the_timeline_and_no_made_up_result(client, platform):
    with platform.store.write() as tx:
        submission_id = add_row(tx)
        tx.submissions.move(submission_id, Status.FAILED, {"class": "install"})
    body = client.get(f"{PATH}/{submission_id}").json()
    timeline = [(event["stage"], event["detail"]) for event in body["events"]]
    assert timeline == [("queued", None), ("failed", {"class": "install"})]
    assert client.get(f"{PATH}/{submission_id}/events").json()["events"] == body["events"]
    assert {body["submission"][key] for key in ("score", "bpb", "metrics", "review")} == {None}


def test_what_does_not_exist_gets_the_envelope(client):
    assert refusal(client.get(f"{PATH}/{ALICE}")) == (404, "not_found")
    assert refusal(client.get("/v1/nothing")) == (404, "not_found")
    assert refusal(client.delete(PATH)) == (405, "method_not_allowed")
    assert client.get(f"{PATH}/{ALICE}/events").json() == {"events": [], "next_offset": None}


def test_odd_parameters_never_cause_a_500(make_platform, database_url):
    client = Client(make_platform(BASE_DATABASE_URL=database_url))
    assert {odd: client.get(PATH + odd).status_code for odd in ODD_REQUESTS} == ODD_REQUESTS


def test_health(client):
    assert client.get("/health").json() == {"status": "ok", "challenge_id": "prism"}


def test_the_recipe_is_the_one_in_force(make_platform):
    client = Client(make_platform(max_train_steps=17))
    recipe = client.get("/v1/recipe").json()
    assert (recipe["max_train_steps"], recipe["profile"]) == (17, "dev")
    assert recipe["pin_hex"] == client.get("/v1/status").json()["recipe_pin"]


def test_status_counts_the_queues(client, platform):
    with platform.store.write() as tx:
        for status in (Status.QUEUED, Status.PROVISIONING, Status.RUNNING, Status.REJECTED):
            add_row(tx, status=status)
    observe_chain(platform, platform.chain)
    status = client.get("/v1/status").json()
    assert (status["queues"], status["recent_terminal"]) == ({"queued": 1, "active": 2}, 1)
    assert (status["epoch"], status["backend"]) == (0, "local/offline/offline/sqlite")
    assert status["public_key"] == platform.signing_key.hotkey


def test_weights_burn_before_any_seal(client):
    body = client.get("/v1/weights/latest").json()
    assert (body["sealed"], body["burn_outcome"], body["leaves"]) == (False, True, [])
    assert body["final_vector"] == [[0, 65535]]


def test_weights_name_the_winner_and_show_the_leaves(client, platform):
    platform.chain.register(ALICE)
    platform.chain.advance()
    observe_chain(platform, platform.chain)
    add_scored(platform.store, ALICE, Score(5))
    leaves = compose_leaves(platform, 1)
    deliver_leaves(platform, platform.gateway, 1)
    body = client.get("/v1/weights/latest").json()
    assert (body["sealed"], body["burn_outcome"], body["epoch"]) == (True, False, 1)
    assert (body["final_vector"], body["hotkey_weights"]) == ([[1, 65535]], {to_ss58(ALICE): 1.0})
    assert body["leaves"] == [leaf.gateway_body() for leaf in leaves]
