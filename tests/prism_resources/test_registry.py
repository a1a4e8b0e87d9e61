import itertools
import json
import logging
import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import httpx
import pytest

from prism_core.errors import OperatorFault, PrismError
from prism_resources.gateway import STALE_S, Registry
from prism_resources.settings import load_settings
from tests.fakes.gateway import HANG_UP, REGISTER_PATH, FakeGateway

US = "http://127.0.0.1:8092"


@pytest.fixture
def gateway():
    with FakeGateway(None) as gateway:
        yield gateway


@pytest.fixture
def registry_of(tmp_path):
    def make(gateway, token_file=None, url=US):
        options = {"public_url": f"{url}/", "token_file": token_file}
        return Registry(gateway.url + REGISTER_PATH, notes=tmp_path / "notes", **options)

    return make


def time_passes(tmp_path):
    for note in (tmp_path / "notes").iterdir():
        os.utime(note, (then := note.stat().st_mtime - STALE_S - 1, then))


def test_our_old_url_is_deleted_once_no_process_serves_it(gateway, registry_of, tmp_path):
    gateway.token = "admin"
    (token := tmp_path / "token").write_text("admin")
    gateway.backends["by-hand"] = {"challenge_id": "prism", "base_url": "http://other", "weight": 1}
    old, twin, new = (registry_of(gateway, token, url) for url in ("http://old", "http://twin", US))
    for each in (old, old, twin, new):
        each.register()
    new.delete_stale_entries()
    assert gateway.round_robin == ["http://other", "http://old", "http://twin", US]
    time_passes(tmp_path)
    twin.register()
    token.write_text("wrong")
    with pytest.raises(OperatorFault, match="HTTP 401"):
        new.delete_stale_entries()
    token.write_text("admin")
    new.keep_registered(SimpleNamespace(wait=lambda _: True))
    assert gateway.round_robin == ["http://other", "http://twin", US]


@pytest.mark.parametrize("doubt", ["registered by hand", "ids are counted"])
def test_an_entry_not_surely_ours_is_named_and_left(gateway, registry_of, tmp_path, caplog, doubt):
    if doubt == "ids are counted":  # after a redeploy, the same number may be another's
        gateway.new_id = itertools.count().__next__
    else:
        gateway.backends["a"] = {"challenge_id": "prism", "base_url": "http://old", "weight": 1}
    registry_of(gateway, url="http://old").register()
    time_passes(tmp_path)
    for _ in range(2):
        registry_of(gateway).keep_registered(SimpleNamespace(wait=lambda _: True))
    assert gateway.round_robin == ["http://old", US]
    assert sum("http://old" in message for message in caplog.messages) == 1


def test_it_backs_off_while_the_gateway_is_down_and_returns_after_a_redeploy(
    gateway, registry_of, caplog
):
    caplog.set_level(logging.INFO, "prism_resources")
    faults, seen = iter([HANG_UP, 503, 404, 307, 503, 503, 503, None, None, 409, 503]), []
    gateway.before = lambda _: next(faults)

    def wait(seconds):
        seen.append((seconds, gateway.round_robin == [US]))
        gateway.backends.clear()
        return len(seen) == 11

    registry_of(gateway).keep_registered(SimpleNamespace(wait=wait))
    assert [seconds for seconds, _ in seen] == [1, 2, 4, 8, 16, 32, 60, 60, 60, 60, 1]
    assert [n for n, (_, is_known) in enumerate(seen) if is_known] == [7, 8]
    assert "disconnected" in caplog.messages[0] and "HTTP 404" in caplog.messages[2]
    assert caplog.messages.count(f"registered with the gateway as {US}") == 1


def test_a_wrong_token_is_never_shown_and_is_replaced_without_a_restart(
    gateway, registry_of, tmp_path
):
    gateway.token = "right"
    (tmp_path / "token").write_text("hunter2")
    registry = registry_of(gateway, tmp_path / "token")
    with pytest.raises(OperatorFault, match="HTTP 401") as caught:
        registry.register()
    assert "hunter2" not in str(caught.value)
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfright\r\n")
    registry.register()
    assert gateway.round_robin == [US]


def test_a_missing_token_file_shows_at_start(gateway, registry_of, tmp_path):
    with pytest.raises(OperatorFault, match="cannot read"):
        registry_of(gateway, tmp_path / "absent")


@pytest.mark.parametrize("url", [US, "127.0.0.1/x", "http://me:hunter2@127.0.0.1/x"])
def test_half_a_setup_is_refused(monkeypatch, url):
    monkeypatch.setenv("PRISM_GATEWAY_REGISTER_URL", url)
    with pytest.raises(PrismError, match=r"^PRISM_GATEWAY_REGISTER_URL") as caught:
        load_settings()
    assert "hunter2" not in str(caught.value)


@pytest.mark.slow
def test_prism_api_registers_once_it_can_be_reached_and_logs_json(gateway, tmp_path, dev_corpus):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    variables = {
        "PRISM_HOME": str(tmp_path),
        "PRISM_DATASET_PATH": str(dev_corpus),
        "PRISM_GATEWAY_REGISTER_URL": gateway.url + REGISTER_PATH,
        "PRISM_PUBLIC_URL": f"http://127.0.0.1:{port}",
    }

    def call_back(body):
        httpx.get(f"{body['base_url']}/health").raise_for_status()

    gateway.before, lines = call_back, []
    command = [sys.executable, "-m", "prism_cli", "api", "--port", str(port)]
    with subprocess.Popen(command, env=os.environ | variables, stderr=subprocess.PIPE) as api:
        try:
            for line in api.stderr:
                lines.append(json.loads(line)["message"])
                if "registered" in lines[-1]:
                    break
        finally:
            api.terminate()
        lines += [json.loads(line)["message"] for line in api.stderr]
    assert gateway.round_robin == [variables["PRISM_PUBLIC_URL"]]
    assert "GET /health" in lines
