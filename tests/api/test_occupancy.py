"""No caller can keep the API from the others, or have the gateway stop routing to it."""

import asyncio
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import httpx
import pytest

from api import auth
from api.middleware import occupancy, signatures
from prism_cli.serving import http
from prism_core.errors import Refusal
from prism_core.hotkeys import parse_hotkey
from prism_core.lifecycle import Status
from prism_core.sr25519 import Keypair
from prism_services.foundations.rounds import observe_chain
from prism_services.intake import accept, precheck
from tests.api.client import ARCHIVE, MINER, PATH, RIVAL, ZIP, Client, refusal
from tests.fakes.website import Website
from tests.support.rows import add_row

pytestmark = pytest.mark.slow


@pytest.fixture
def subnet(make_platform):
    platform = make_platform(
        dev_open_registration=False, reads_per_minute=1200, writes_per_minute=3
    )
    for key in (MINER, RIVAL):
        platform.chain.register(key.hotkey)
    platform.chain.advance()
    observe_chain(platform, platform.chain)
    return platform


def test_a_minute_of_sixty_page_views_never_has_us_ejected(subnet):
    with subnet.store.write() as tx:
        for status in (Status.QUEUED, Status.RUNNING, Status.FAILED) * 8:
            add_row(tx, status=status)
    website = Website(Client(subnet))
    for _ in range(60):
        website.view_a_page()
    assert (website.calls, website.failures) == (60 * 25, 0)


def test_junk_from_the_gateways_address_never_limits_a_miner_who_signs(subnet):
    client = Client(subnet)
    forged = client.signed(b"another body")
    for junk in ({}, forged, None) * 3:
        last = client.submit(headers=junk, key=Keypair.generate())
    assert refusal(last) == refusal(client.submit(headers=forged)) == (429, "rate_limited")
    assert [client.submit().status_code for _ in range(4)] == [202, 200, 200, 429]


def test_no_patch_is_applied_for_a_stranger_or_a_held_slot(subnet, monkeypatch):
    with subnet.store.write() as tx:
        tx.slots.claim(MINER.hotkey, add_row(tx, MINER.hotkey))
    for module in (accept, precheck):
        monkeypatch.setattr(module, "apply_patch", lambda *_: pytest.fail("it was applied"))
    client, stranger, path = Client(subnet), Keypair.generate(), f"{PATH}/precheck"
    assert refusal(client.submit()) == (409, "submission_gated")
    assert refusal(client.submit(key=stranger)) == (403, "hotkey_not_in_metagraph")
    headers = {"Content-Type": ZIP, **client.signed(key=stranger, path=path)}
    assert client.post(path, content=ARCHIVE, headers=headers).status_code == 403


def test_a_trailing_slash_is_answered_without_a_redirect(client):
    assert client.get(f"{PATH}/", follow_redirects=False).json() == client.get(PATH).json()
    paths = [*client.app.openapi()["paths"], "/", "/leaderboard", "/openapi.json"]
    for path in (re.sub("{.*?}", "1", each) + "/" for each in paths):
        for method, kind in (("GET", "text/html"), ("GET", "*/*"), ("POST", "*/*")):
            got = client.request(method, path, headers={"Accept": kind}, follow_redirects=False)
            assert "location" not in got.headers, path


def test_few_costly_requests_run_at_once_and_one_for_each_client():
    async def main():
        lanes, running, most = occupancy.Lanes(), [], []

        async def work(client):
            async with lanes.turn(client):
                running.append(client)
                most.append(list(running))
                await asyncio.sleep(0.001)
                running.remove(client)

        flood = ["flood"] * (occupancy.MAX_WAITING + 3)
        ended = await asyncio.gather(*map(work, [*flood, *"abcdef"]), return_exceptions=True)
        return most, [each.status for each in ended if each]

    most, refused = asyncio.run(main())
    assert max(map(len, most)) == occupancy.LANES and refused == [429, 429]
    assert all(len(set(each)) == len(each) for each in most)


def test_uploads_hold_only_so_much_and_one_address_only_half(monkeypatch):
    monkeypatch.setattr(occupancy, "MAX_HELD_BYTES", 40)
    monkeypatch.setattr(occupancy, "SMALL_BYTES", 0)

    async def receive():
        return {"type": "http.request", "body": bytes(15)}

    async def status(uploads, address):
        try:
            async with uploads.body(address, receive):
                return 200
        except Refusal as refused:
            return refused.status

    async def main():
        uploads = occupancy.Uploads()
        async with uploads.body("a", receive):
            found = [await status(uploads, "a"), await status(uploads, "b")]
            async with uploads.body("b", receive):
                found.append(await status(uploads, "c"))
        return [*found, await status(uploads, "a")]

    assert asyncio.run(main()) == [429, 200, 429, 200]


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        (b"", b""),
        (b"POST /v1/submissions HTTP/1.1\r\nHost: a", b""),
        (b"GET /health HTTP/1.1\r\nHost: a\r\n\r\nGET /hea", b"HTTP/1.1 200"),
        (
            b"POST /v1/submissions HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nx",
            b"HTTP/1.1 408",
        ),
    ],
)
def test_a_client_that_stalls_is_cut_off(platform, monkeypatch, sent, answer):
    monkeypatch.setattr(http, "HEADERS_S", 0.3)
    monkeypatch.setattr(occupancy, "SILENCE_S", 0.1)
    with http.serve_in_background(platform) as url:
        assert httpx.get(f"{url}/health", trust_env=False).is_success
        with socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=30) as stalled:
            stalled.sendall(sent)
            assert stalled.makefile("rb").read()[:12] == answer


def test_writers_that_wait_for_the_lock_leave_connections_to_readers(make_platform, database_url):
    platform = make_platform(database_url=database_url)
    client = Client(platform)
    assert database_url.startswith(platform.store.dialect)

    def write():
        with platform.store.write():
            pass

    writers = [threading.Thread(target=write) for _ in range(30)]
    with platform.store.write():
        for each in writers:
            each.start()
        writers[-1].join(0.5)
        assert client.get("/v1/weights/latest").is_success
    for each in writers:
        each.join()


def test_requests_that_wait_for_a_slow_writer_leave_the_api_to_readers(make_platform, database_url):
    platform = make_platform(database_url=database_url, writes_per_minute=0)
    signer, path = Client(platform), f"{PATH}/{'0' * 64}/cancel"
    signed = [signer.signed(b"", path=path, key=Keypair.generate()) for _ in range(50)]
    with (
        http.serve_in_background(platform) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=20) as client,
        ThreadPoolExecutor(len(signed)) as pool,
    ):
        with platform.store.write():
            sent = [pool.submit(client.post, path, headers=each) for each in signed]
            assert not wait(sent, timeout=0.5).done
            for read in ("/health", "/v1/weights/latest", "/v1/status", PATH, "/metrics"):
                assert client.get(read).status_code == 200
        assert {each.result().status_code for each in sent} == {404}


@pytest.fixture
def checked(monkeypatch):
    """The hotkey of each request whose signature is checked."""
    hotkeys, verify = [], auth.verify_request

    def counting(headers, *arguments, **options):
        hotkeys.append(parse_hotkey(headers["x-bittensor-hotkey"]))
        return verify(headers, *arguments, **options)

    monkeypatch.setattr(auth, "verify_request", counting)
    return hotkeys


def test_a_signature_is_checked_once_whether_it_is_good_or_forged(subnet, checked):
    client = Client(subnet)
    assert client.submit().status_code == 202
    assert refusal(client.submit(headers=client.signed(b"other"))) == (401, "invalid_signature")
    assert checked == [MINER.hotkey] * 2


def test_a_strangers_signature_is_checked_only_within_the_allowance(subnet, checked):
    client = Client(subnet)
    statuses = [client.submit(key=Keypair.generate()).status_code for _ in range(6)]
    assert statuses == [403] * 3 + [429] * 3 and len(checked) == 3


def test_forgeries_are_checked_one_at_a_time_with_a_rest_and_hotkeys_take_turns(monkeypatch):
    order, rests, go = [], [], threading.Event()
    monkeypatch.setattr(signatures, "sleep", rests.append)

    def check(name):
        go.wait()
        order.append((name, threading.get_ident()))
        return Refusal("invalid_signature", name) if name == "forged" else name

    async def main():
        queue = signatures.SignatureQueue()
        names = ["forged"] * 20 + ["miner"]
        ended = asyncio.gather(*(queue.check(name, partial(check, name)) for name in names))
        await asyncio.sleep(0)
        go.set()
        return await ended

    assert asyncio.run(main())[-1] == "miner"
    assert "miner" in [name for name, _ in order[:3]]
    assert len({thread for _, thread in order}) == 1 and len(rests) >= 19


def test_junk_that_fills_the_memory_for_uploads_leaves_room_for_a_small_entry(subnet, monkeypatch):
    monkeypatch.setattr(occupancy, "MAX_HELD_BYTES", 0)
    client = Client(subnet)
    assert refusal(client.submit(bytes(occupancy.SMALL_BYTES + 1))) == (429, "rate_limited")
    assert client.submit().status_code == 202
