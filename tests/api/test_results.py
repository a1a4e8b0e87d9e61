import hashlib
import json

import pytest

from prism_core.lifecycle import IN_EXAM, Status
from prism_core.outcome import Score
from prism_core.submission import Rental
from prism_services.runs.steps import fail
from tests.api.client import ADMIN, JSON, MINER, PATH, RIVAL, Client, as_json, refusal
from tests.api.stocked import DRAWN, ID, ITEMS, PIQA, TWIN, add_measured, end_round
from tests.prism_core.intake.samples import PATCH
from tests.support.rows import ALICE, BOB, add_row, add_scored

pytestmark = pytest.mark.slow
ROW = f"{PATH}/{ID}"
DIFF = f"{ROW}/diff"


@pytest.fixture
def platform(make_platform, admin_tokens):
    return make_platform(round_epochs=1, admin_tokens_file=admin_tokens, intake_auth="unsigned")


def test_a_patch_is_its_miners_until_it_can_run_no_more(client, platform):
    client.submit()
    signed = client.signed(b"", method="GET", path=DIFF)
    by_rival = client.signed(b"", method="GET", path=DIFF, key=RIVAL)
    own = client.get(DIFF, headers=signed)
    assert (own.json()["patch"], own.headers["cache-control"]) == (PATCH.decode(), "no-store")
    assert client.get(DIFF, headers=ADMIN).json() == own.json()
    for headers, expected in (
        (signed, (401, "replayed_request")),
        (by_rival, (403, "hotkey_mismatch")),
        ({"X-Miner-Hotkey": MINER.hotkey}, (403, "patch_not_public")),
        ({"Authorization": "Bearer wrong"}, (401, "unauthorized")),
    ):
        assert refusal(client.get(DIFF, headers=headers)) == expected
    shown = set()
    for status in Status:
        with platform.store.write() as tx:
            tx.submissions.update(ID, status=status)
        shown |= {status} if client.get(DIFF).is_success else set()
    assert shown == {Status.TERMINATED, Status.REJECTED}
    files = [{"path": "entry.py", "added": 6, "deleted": 0, "class": "other"}]
    assert own.json()["diffstat"] == {"files": files, "total_added": 6, "total_deleted": 0}


def test_a_private_slice_is_in_no_answer_until_its_round_is_revealed(client, platform):
    add_measured(platform)
    routes = [path.replace("{submission_id}", ID) for path in client.app.openapi()["paths"]]

    def showing(text):
        return {path for path in (*routes, f"/submissions/{ID}") if text in client.get(path).text}

    assert showing("drawn#") == showing("secret prompt") == set()
    zone_a = client.get(f"{ROW}/metrics").json()
    assert zone_a["metrics"] == [{"key": PIQA, "value": 0.5, "clusters": {}}]
    assert "round 1" in zone_a["withheld"]
    assert client.get(f"{ROW}/inference").json()["withheld"] == zone_a["withheld"]
    end_round(platform)
    assert showing("drawn#") == {ROW, f"{ROW}/metrics"}
    assert showing("secret prompt") == {f"{ROW}/inference"}
    detail = client.get(ROW).json()["submission"]
    text = json.dumps(detail["metrics"], sort_keys=True, separators=(",", ":"))
    assert detail["receipt"]["metrics_hash"] == hashlib.sha256(text.encode()).hexdigest()


def test_a_private_pack_that_outlives_its_round_stays_withheld(client, platform):
    add_measured(platform, for_one_round=False)
    end_round(platform)
    body = client.get(f"{ROW}/inference").json()
    assert body["battery"] is None and "later rounds" in body["withheld"]


def test_metrics_by_zone_and_traces_by_page(client, platform):
    run = add_measured(platform, tier="public", for_one_round=False)
    (mirror,) = client.get(f"{ROW}/metrics?zone=a").json()["mirrors"]
    assert (mirror["public_clusters"], mirror["mirror_clusters"]) == (TWIN.clusters, DRAWN.clusters)
    zone_b = client.get(f"{ROW}/metrics?zone=b").json()
    assert (zone_b["provenance"], zone_b["reports"]) == ("participant-reported", [])
    assert refusal(client.get(f"{ROW}/metrics?zone=c")) == (400, "invalid_zone")
    assert client.get(f"{ROW}/inference").json()["battery"] is None  # generated items are secret

    end_round(platform)
    journal = platform.home.run_files(run).checkpoint.with_name("playground.jsonl")
    journal.parent.mkdir(parents=True)
    journal.write_text('{"text": "hello"}\n')
    body = client.get(f"{ROW}/inference?group=g2&limit=0&source=all").json()
    page = body["battery"]
    assert (page["items"], page["total"], page["next_offset"]) == (ITEMS[:1], 2, 1)
    assert body["playground"] == [{"text": "hello"}]
    assert client.get(f"{ROW}/inference?limit=999").json()["battery"]["limit"] == 200
    for route in ("diff", "metrics", "metrics?zone=b", "inference"):
        assert refusal(client.get(f"{PATH}/{ALICE}/{route}")) == (404, "not_found")


def test_the_registry_names_the_first_owner_and_the_best_honest_result(client, platform):
    add_measured(platform)
    arch_id = client.get(ROW).json()["submission"]["arch_id"]
    add_scored(platform.store, ALICE, Score(9), arch_id=arch_id, bpb=2.0)
    add_scored(platform.store, BOB, Score(0), arch_id=arch_id, bpb=0.1)
    (entry,) = client.get("/v1/architectures").json()["architectures"]
    assert (entry["owner_hotkey"], entry["source_submission"]) == (MINER.hotkey, ID)
    assert entry["best_bpb"] == 2.0
    assert entry["arch_digest"] == client.get(ROW).json()["submission"]["architecture_sha256"]


def test_the_baseline_is_taken_as_it_is_served(client):
    body = client.get("/v1/recipe/baseline").json()
    assert "def build_dense" in body.pop("architecture_py") and "def train" in body.pop(
        "training_py"
    )
    assert client.submit(as_json(**body), JSON).status_code == 202


def test_places_in_the_queue_follow_the_scheduler(client, platform):
    with platform.store.write() as tx:
        running = add_row(tx, status=Status.RUNNING)
        waiting = [add_row(tx, created_at_ms=at_ms) for at_ms in (9, 5, 5, 1)]
        in_order = [row.id for row in reversed(tx.submissions.newest(statuses=[Status.QUEUED]))]

    def place(submission_id):
        return client.get(f"{PATH}/{submission_id}").json()["submission"]["queue_position"]

    assert [place(each) for each in (*in_order, running)] == [1, 2, 3, 4, None]
    assert place(waiting[0]) == 4


def test_a_slot_says_whether_it_takes_a_patch(client, platform):
    def slot():
        return client.get(f"/v1/slots/{MINER.hotkey}").json()

    assert (slot()["state"], slot()["admits"], slot()["since_ms"]) == ("open", True, None)
    client.submit()
    assert (slot()["submission_id"], slot()["admits"], slot()["open_until_ms"]) == (ID, False, None)
    with platform.store.write() as tx:
        fail(tx, tx.submissions.get(ID), IN_EXAM, "it ended its exam")
    assert slot()["admits"] and slot()["open_until_ms"] - slot()["since_ms"] == 1_800_000
    assert refusal(client.get("/v1/slots/nobody")) == (400, "invalid_request")


def test_a_typical_cost_comes_only_from_runs_on_this_compute(client, platform, make_platform):
    rented = Client(make_platform(compute="lium", pod_gpu_count=4, max_price_per_gpu_hour=2))
    assert client.get("/v1/cost").json()["typical_hours"] is None
    run = add_measured(platform)
    own, limits = client.get("/v1/cost").json(), rented.get("/v1/cost").json()
    assert (own["gpu"], own["max_usd"], own["typical_usd"], own["typical_hours"]) == (
        None,
        0,
        0,
        0.5,
    )
    assert (limits["max_usd"], limits["typical_usd"]) == (8 * limits["max_hours"], None)
    assert "5090" in limits["gpu"]
    pod = {"provider_pod_id": "p", "gpu": "5090", "gpu_count": 4, "usd_per_hour": 6, "image": "i"}
    with platform.store.write() as tx:
        rental = Rental(**pod, rented_at_ms=run.started_at_ms)
        tx.runs.update(run.id, backend="lium", rental=rental, cost_usd=3.0)
    assert rented.get("/v1/cost").json()["typical_usd"] == 3.0


def test_pages_of_each_list_add_up_to_the_whole(make_platform, database_url):
    platform = make_platform(round_epochs=1, BASE_DATABASE_URL=database_url)
    client = Client(platform)
    add_measured(platform)
    end_round(platform)
    with platform.store.write() as tx:
        for digest in ("d2" * 32, "d3" * 32):
            row = add_row(tx)
            tx.submissions.update(row, arch_id=tx.architectures.register(digest, row))
    lists = ("submissions", "jobs", "rounds", "anchors", "architectures")
    for path in (*(f"/v1/{name}" for name in lists), f"{ROW}/events"):
        name, seen, offset = path.rpartition("/")[2], [], 0
        while offset is not None:
            page = client.get(path, params={"limit": 1, "offset": offset}).json()
            assert len(page[name]) <= 1
            seen, offset = seen + page[name], page["next_offset"]
        assert len(seen) > 1 and seen == client.get(path).json()[name]
    (own,) = client.get(f"{PATH}?miner={MINER.hotkey}&status=terminated").json()["submissions"]
    assert own["id"] == ID
    assert client.get(f"{PATH}/{row}").json()["submission"]["queue_position"] == 2
