"""Two `prism api` processes, started together on one new home and one PostgreSQL."""

import contextlib
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx
import pytest

from prism_core.intake import new_files_patch, write_zip
from prism_core.request_auth import sign_request
from prism_resources.store import Store
from tests.api.client import ARCHIVE, MINER, PATH, RIVAL, ZIP, refusal
from tests.prism_core.intake.samples import BUNDLE, PATCH
from tests.support.rows import spent
from tests.support.up import DEADLINE_S, PRISM, free_ports

pytestmark = pytest.mark.slow


@pytest.fixture
def apis(tmp_path, postgres_url, dev_corpus):
    environment = os.environ | {
        "PRISM_HOME": str(tmp_path / "home"),
        "PRISM_DATASET_PATH": str(dev_corpus),
        "BASE_DATABASE_URL": postgres_url,
    }
    with contextlib.ExitStack() as stack:
        started = {}
        for port in free_ports(2):
            process = subprocess.Popen([*PRISM, "api", "--port", str(port)], env=environment)
            stack.enter_context(process)
            stack.callback(process.kill)
            url = f"http://127.0.0.1:{port}"
            client = httpx.Client(base_url=url, trust_env=False, timeout=DEADLINE_S)
            started[stack.enter_context(client)] = process
        for client, process in started.items():
            while not answers(client):
                assert process.poll() is None
                time.sleep(0.2)
        yield list(started)


def answers(client):
    with contextlib.suppress(httpx.ConnectError):
        return client.get("/health")


def test_they_share_slots_nonces_and_quotas(apis, postgres_url):
    [receiver] = {api.get("/v1/status").json()["public_key"] for api in apis}

    def signed(key, path, body):
        headers = sign_request(key, "POST", path, body, receiver=receiver, now_ns=time.time_ns())
        return {"url": path, "content": body, "headers": {"Content-Type": ZIP, **headers}}

    def race(requests):
        with ThreadPoolExecutor(len(requests)) as pool:
            sent = [pool.submit(apis[n % 2].post, **each) for n, each in enumerate(requests)]
        return sorted((each.result() for each in sent), key=lambda answer: answer.status_code)

    patches = [PATCH + new_files_patch({"notes.txt": f"{n}\n"}) for n in range(6)]
    won, *lost = race([signed(MINER, PATH, write_zip(replace(BUNDLE, patch=p))) for p in patches])
    assert (won.status_code, [refusal(each) for each in lost]) == (
        202,
        [(409, "submission_gated")] * 5,
    )
    with contextlib.closing(Store(postgres_url)) as store:
        assert spent(store) == {1}
    slots = {api.get(f"/v1/slots/{MINER.hotkey}").json()["submission_id"] for api in apis}
    assert slots == {won.json()["submission_id"]}

    precheck = f"{PATH}/precheck"
    first, *replays = race([signed(RIVAL, precheck, ARCHIVE)] * 4)
    assert first.json()["quota"]["used"] == 1
    assert [refusal(each) for each in replays] == [(401, "replayed_request")] * 3

    rest = race([signed(RIVAL, precheck, ARCHIVE) for _ in range(6)])
    assert [each.status_code for each in rest] == [200] * 2 + [429] * 4
    assert sorted(each.json()["quota"]["used"] for each in rest[:2]) == [2, 3]
