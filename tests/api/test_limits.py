import asyncio
import re
from ipaddress import ip_network

import pytest
import sqlalchemy as sa
from prometheus_client.parser import text_string_to_metric_families

from api.middleware import limits
from prism_core.intake import MAX_BODY_BYTES
from prism_core.lifecycle import Status
from prism_resources.store.schema import events, submissions
from tests.api.client import ADMIN, PATH, Client, refusal
from tests.api.stocked import ID, add_measured
from tests.support.rows import ALICE, BOB, add_row

MIB = 1 << 20


def send_endless(app, path, *headers):
    """The status, and how many bytes were read before it was sent."""
    read, sent = [], []

    async def receive():
        read.append(MIB)
        assert sum(read) < 4 * MAX_BODY_BYTES
        return {"type": "http.request", "body": bytes(MIB), "more_body": True}

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "method": "POST", "path": path, "raw_path": path.encode()}
    asyncio.run(app({**scope, "query_string": b"", "headers": list(headers)}, receive, send))
    return sent[0]["status"], sum(read)


def test_a_bucket_refills_evenly_and_few_are_kept(monkeypatch):
    monkeypatch.setattr(limits, "MAX_CLIENTS", 3)
    allowance = limits.Allowance(2)
    assert [allowance.spend("a", at_s) for at_s in (0, 0, 0, 15, 30, 30)] == [0, 0, 30, 15, 0, 30]
    assert [allowance.spend("a", 9999) for _ in range(3)] == [0, 0, 30]
    for client in range(10):
        assert (allowance.spend(str(client), 9999), allowance.spend("a", 9999)) == (0, 30)
    assert len(allowance.buckets) == 3
    assert limits.Allowance(0).spend("a", 0) == 0


@pytest.mark.parametrize(
    ("peer", "forwarded", "expected"),
    [
        ("192.0.2.1", "192.0.2.9", "192.0.2.1"),
        ("10.0.0.1", "192.0.2.8, 192.0.2.9, 10.0.0.2", "192.0.2.9"),
        ("::ffff:10.0.0.1", "192.0.2.9", "192.0.2.9"),
        ("10.0.0.1", "192.0.2.9, junk", "10.0.0.1"),
        ("2001:db8::7", "", "2001:db8::/64"),
    ],
)
def test_only_a_trusted_proxy_names_the_client(peer, forwarded, expected):
    scope = {"client": (peer, 1), "headers": [(b"x-forwarded-for", forwarded.encode())]}
    assert limits.client_of(scope, [ip_network("10.0.0.0/8")]) == expected


@pytest.mark.slow
def test_too_many_requests_are_refused_unread(make_platform):
    platform = make_platform(reads_per_minute=1, writes_per_minute=1, trusted_proxies="127.0.0.1")
    client = Client(platform, client=("127.0.0.1", 1))
    assert client.get("/v1/jobs").is_success
    refused = client.get("/v1/jobs")
    assert refusal(refused) == (429, "rate_limited")
    assert 0 < int(refused.headers["retry-after"]) <= 60
    assert client.get("/v1/jobs", headers={"X-Forwarded-For": "192.0.2.9"}).is_success
    assert client.get("/health").is_success and client.submit().is_success
    assert [send_endless(client.app, PATH) for _ in range(2)][1] == (429, 0)


@pytest.mark.slow
def test_no_route_reads_on_past_the_limit(make_platform, admin_tokens):
    app = Client(make_platform(admin_tokens_file=admin_tokens)).app
    token = (b"authorization", ADMIN["Authorization"].encode())
    paths = [re.sub("{.*?}", ID, p) for p, item in app.openapi()["paths"].items() if "post" in item]
    assert len(paths) > 7
    for path in paths:
        status, read = send_endless(app, path, token)
        assert read == 0 or (status in (413, 422) and read <= MAX_BODY_BYTES + MIB), path
        if not path.endswith("/receive"):
            assert send_endless(app, path, (b"content-length", b"9" * 9)) == (413, 0), path


@pytest.mark.slow
def test_prometheus_reads_the_store_and_takes_no_label_from_a_client(client, platform):
    with platform.store.write() as tx:
        add_row(tx), add_row(tx), add_row(tx, status=Status.FAILED)
    for name in (ALICE, BOB):
        client.get(f"{PATH}/{name}"), client.request(name.upper(), f"/{name}")

    def samples(scraper, name):
        families = text_string_to_metric_families(scraper.get("/metrics").text)
        return {
            (*s.labels.values(),): s.value for f in families for s in f.samples if s.name == name
        }

    assert samples(client, "prism_http_request_seconds_count") == {
        ("GET", f"{PATH}/{{submission_id}}", "404"): 2,
        ("other", "none", "404"): 2,
    }
    counts = samples(client, "prism_submissions")
    assert (counts["queued",], counts["failed",], len(counts)) == (2, 1, len(Status))
    assert samples(Client(platform), "prism_submissions") == counts


@pytest.mark.slow
def test_lists_and_details_cost_the_same_with_ten_times_the_rows(client, platform):
    """The cost is counted in SQLite's own instructions, which no busy machine changes."""
    add_measured(platform)
    with platform.store.write() as tx:
        queued = add_row(tx, BOB)
        model = tx.connection.execute(submissions.select().filter_by(id=queued)).one()._asdict()
        engine = tx.connection.engine
    paths = [PATH + query for query in ("", "?status=terminated", f"?miner={BOB}")]
    paths += [f"{PATH}?miner={BOB}&status=terminated", f"{PATH}/{queued}", "/v1/jobs", "/v1/cost"]
    paths += [f"{PATH}/{ID}{part}" for part in ("", "/events", "/logs", "/diff", "/metrics")]
    steps = []
    sa.event.listen(
        engine, "checkout", lambda db, *_: db.set_progress_handler(lambda: steps.append(1), 10)
    )

    def costs(numbers):
        ids = {number: f"{number:064x}" for number in numbers}
        base = {**model, "miner_hotkey": ALICE, "status": "terminated"}
        with platform.store.write() as tx:
            rows = [{**base, "id": id, "created_at_ms": number} for number, id in ids.items()]
            tx.connection.execute(submissions.insert(), rows)
            noted = [{"submission_id": id, "stage": "queued", "at_ms": 0} for id in ids.values()]
            tx.connection.execute(events.insert(), noted)
        found = {}
        for path in paths:
            steps.clear()
            assert client.get(path).is_success
            found[path] = len(steps)
        return found

    small, large = costs(range(1000)), costs(range(1000, 10_000))
    assert min(small.values()) > 0
    assert {path: cost for path, cost in large.items() if cost > 1.1 * small[path] + 10} == {}
