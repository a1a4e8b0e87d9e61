import contextlib
import getpass
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from prism_cli.miner import watching
from prism_cli.miner.client import ApiStatus, Client
from prism_cli.miner.keys import payer_headers, signing_key
from prism_cli.serving.http import serve_in_background
from prism_core.errors import PrismError
from prism_core.hotkeys import parse_hotkey
from prism_core.sr25519 import Keypair
from prism_core.wallet import read_hotkey
from tests.prism_cli.miner.test_offline import SERVER, TRAIN, without
from tests.support.pipeline import row, tick
from tests.support.toys import toy

pytestmark = pytest.mark.slow
ID = toy().submission_id


@pytest.fixture
def api(platform):
    with serve_in_background(platform) as url:
        yield url


@contextlib.contextmanager
def serving(answer):
    """`answer(request)` gives a status and a body, or None to drop the connection."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if reply := answer(self):
                self.send_response(reply[0])
                self.end_headers()
                self.wfile.write(json.dumps(reply[1]).encode())

        def do_POST(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def sdk_wallet(path, **options):
    from bittensor.wallet import Wallet

    wallet = Wallet(name="cold", hotkey="hot", path=str(path))
    return wallet.create_new_hotkey(suppress=True, **options)


def test_an_sdk_wallet_signs_on_the_base_install(miner, api, platform, zipped, tmp_path):
    address = sdk_wallet(tmp_path).hotkey.ss58_address
    keys = ["--api", api, "--wallet", "cold", "--hotkey", "hot", "--wallet-path", tmp_path]
    base = f"{SERVER} {TRAIN}"
    code, answer = without(base, "submit", zipped(), "--label", "naïve", *keys)
    assert (code, answer["status"]) == (0, "accepted")
    stored = row(platform, ID)
    assert (stored.miner_hotkey, stored.label) == (parse_hotkey(address), "naïve")

    miner("cancel", ID, *keys)
    tick(platform)
    code, end = without(base, "watch", ID, "--api", api)
    assert (code, end["status"], end["score"]) == (1, "failed", None)
    assert end["reasons"] == ["cancelled by its miner"]
    miner("retry", ID, *keys)
    assert row(platform, ID).status == "queued"


def test_an_encrypted_hotkey_needs_its_password(tmp_path, monkeypatch):
    wallet = sdk_wallet(tmp_path, use_password=True, hotkey_password="right")
    monkeypatch.setattr(getpass, "getpass", lambda _: "right")
    key = signing_key(tmp_path, "cold", "hot", None)
    assert key.hotkey == parse_hotkey(wallet.hotkeypub.ss58_address)
    (tmp_path / "cold/hotkeys/hot").write_bytes(b"$ANSIBLE_VAULT")  # a wrong password takes seconds
    with pytest.raises(PrismError, match="damaged"):
        signing_key(tmp_path, "cold", "hot", None)


def test_a_derived_key_signs_and_an_unfit_file_is_refused():
    from bittensor import sp_core

    def stored(key):
        return bytes(sp_core.serialized_keypair_to_keyfile_data(key))

    derived = sp_core.Keypair.create_from_uri("//Alice")
    assert derived.verify(b"a", read_hotkey(stored(derived)).sign(b"a", context=b"substrate"))
    swapped = json.dumps({**json.loads(stored(derived)), "privateKey": "01" * 64}).encode()
    edwards = stored(sp_core.Keypair.create_from_seed(bytes(32), sp_core.CRYPTO_ED25519))
    for content, cause in [(swapped, "not that of"), (edwards, "sr25519"), (b"\xff", "JSON")]:
        with pytest.raises(PrismError, match=cause):
            read_hotkey(content)


@pytest.mark.parametrize("prefix", ["/challenge/prism", "/other"])
def test_a_dev_user_submits_through_a_gateway(miner, api, zipped, tmp_path, prefix, monkeypatch):
    monkeypatch.setenv("LIUM_API_KEY", "not-for-this-deployment")

    def forward(request):
        assert request.path.startswith(prefix) and "x-lium-api-key" not in request.headers
        body = request.rfile.read(int(request.headers.get("content-length", 0)))
        url, headers = api + request.path.removeprefix(prefix), dict(request.headers)
        got = httpx.request(request.command, url, content=body, headers=headers, trust_env=False)
        return got.status_code, got.json()

    with serving(forward) as gateway:
        url = f"{gateway}{prefix}/"
        assert miner("init", "m", "--api", url, "--json").json["pin_id"] == toy().pin_id
        assert "no key at" in miner("submit", zipped(), "--api", url, fails=True).err
        keys = ["--api", url, "--key-file", "dev.key"]
        assert "left today: 2" in miner("submit", zipped(), "--precheck", *keys).out
        sent = miner("submit", zipped(), *keys)
        assert "Slot: open" in sent.err and "Cost: nothing" in sent.err and ID in sent.out
        again = miner("submit", zipped("A = 1"), *keys, fails=True).err
        assert f"Slot: registered, by {ID}" in again and "submission_gated" in again
    assert (tmp_path / "dev.key").stat().st_mode & 0o777 == 0o600


def test_a_provider_key_reaches_the_vault_and_no_output(miner, make_platform, zipped, monkeypatch):
    platform = make_platform(compute="lium", lium_url="http://127.0.0.1")
    with serve_in_background(platform) as api:
        arguments = ["submit", zipped(), "--api", api, "--key-file", "dev.key"]
        assert "missing_lium_api_key" in miner(*arguments, fails=True).err
        monkeypatch.setenv("LIUM_API_KEY", "s3cret\nbroken")
        assert "s3cret" not in miner(*arguments, fails=True).err
        monkeypatch.setenv("LIUM_API_KEY", "s3cret\r\n")
        sent = miner(*arguments)
    assert "at most $" in sent.err and "s3cret" not in sent.out + sent.err
    assert platform.vault.get(ID).api_key.get_secret_value() == "s3cret"


def test_provider_keys_are_asked_for_at_a_terminal(miner, monkeypatch):
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr(getpass, "getpass", lambda prompt: prompt[:-2].lower())
    with pytest.raises(PrismError, match="--provider"):
        payer_headers(["lium", "verda"], None, may_ask=True)
    headers = payer_headers(["lium", "verda"], "verda", may_ask=True)
    assert len(headers) == 3 and headers["x-verda-client-secret"] == "verda_client_secret"


def test_a_provider_key_never_travels_in_the_clear(monkeypatch):
    monkeypatch.setattr(httpx.Client, "send", lambda *_, **__: pytest.fail("it was sent"))
    key = Keypair.generate()
    to = ApiStatus(profile="live", compute=["lium"], public_key=key.hotkey)
    with Client("http://localhost.invalid") as client, pytest.raises(PrismError, match="https"):
        client.post("/v1/submissions", {}, key, to, {"x-lium-api-key": "s3cret"})


def test_watch_outlasts_a_restart_and_shows_text_as_text(miner, monkeypatch):
    monkeypatch.setattr(watching, "POLL_S", 0)
    nasty = "\x1b]0;title\x07[red]x[/red]\u202e\nScore: 1"
    end = {"status": "terminated", "score": {"value": 250_000}, "labels": {"reviewer": nasty}}
    rows = [
        {"status": "queued", "queue_position": 2, "waiting_for": "a free pod"},
        None,
        503,
        {"status": "running", "waiting_for": "Training, step 3 of 8, loss 7.5."},
        end,
    ]

    def answer(request):
        if "/logs" in request.path:
            lines = [{"line": nasty}] if request.path.endswith("since=0") else []
            return 200, {"logs": lines, "next_since": 1}
        state = rows.pop(0) if rows else None
        return (503, "away") if state == 503 else state and (200, {"submission": state})

    with serving(answer) as api:
        seen = miner("watch", ID, "--api", api)
        gone = miner("watch", ID, "--api", api, "--patience", 0, fails=True)
    assert "queued, number 2 in the queue. Waiting for a free pod.\n" in seen.out
    assert "running. Training, step 3 of 8, loss 7.5.\n" in seen.out
    assert seen.out.count("[red]x[/red]") == 2 and not {*"\x1b\x07\u202e"} & {*seen.out}
    assert seen.out.count("\nScore") == 1 and seen.out.endswith("Score: 250,000 of 1,000,000\n")
    assert seen.err.count("Trying again") == 1 and "cannot reach" in gone.err


def test_a_wrong_id_or_url_is_named_at_once(miner, api):
    assert "404" in miner("watch", ID, "--api", api, fails=True).err
    assert "64 hex digits" in miner("watch", "../x", "--api", api, fails=True).err
    assert "takes a URL" in miner("watch", ID, "--api", "nothing", fails=True).err
