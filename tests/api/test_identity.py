"""Who may act as a hotkey, over every route that takes a signature, and plain curl."""

import base64
import json
import subprocess

import pytest

from prism_cli.serving.http import serve_in_background
from prism_core.hotkeys import to_ss58
from prism_core.lifecycle import TRAIN_SCRIPT
from prism_core.request_auth import GATEWAY_PREFIX
from tests.api.client import ARCHIVE, MINER, PATH, RIVAL, as_json, refusal
from tests.api.stocked import ID
from tests.api.test_intake import SOURCES, make_it_fail

pytestmark = pytest.mark.slow
REPORT = {"schema_version": "1", "metrics": {"miner.a.b": {"kind": "scalar", "value": 1}}}


def test_each_write_is_its_hotkeys_alone_and_works_once_behind_a_gateway(client, platform):
    for path, body in (
        (f"{PATH}/precheck", as_json(**SOURCES)),
        (PATH, as_json(**SOURCES)),
        (f"{PATH}/{ID}/zone-b", json.dumps(REPORT).encode()),
        (f"{PATH}/{ID}/cancel?why=a%20typo", b""),
        (f"{PATH}/{ID}/retry", b""),
    ):
        if path.endswith("retry"):
            make_it_fail(platform, TRAIN_SCRIPT)
        own = client.signed(body, path=GATEWAY_PREFIX + path)
        rivals = client.signed(body, path=path, key=RIVAL)
        for headers, expected in (
            ({"X-Miner-Hotkey": MINER.hotkey}, (401, "missing_signature")),
            (rivals, (403, "hotkey_mismatch")),
            ({**rivals, "X-Bittensor-Hotkey": to_ss58(MINER.hotkey)}, (401, "invalid_signature")),
            (client.signed(body, path="/challenge/other" + path), (401, "invalid_signature")),
            (client.signed(body, path=path, method="GET"), (401, "invalid_signature")),
        ):
            assert refusal(client.post(path, content=body, headers=headers)) == expected, path
        assert client.post(path, content=body, headers=own).is_success, path
        assert refusal(client.post(path, content=body, headers=own)) == (401, "replayed_request")


def test_plain_curl_works_where_intake_is_unsigned(make_platform, tmp_path):
    platform = make_platform(intake_auth="unsigned")
    (tmp_path / "s.zip").write_bytes(ARCHIVE)
    raw = ["-H", "Content-Type: application/zip", "-H", f"X-Miner-Hotkey: {MINER.hotkey}"]
    raw += ["--data-binary", f"@{tmp_path / 's.zip'}"]
    wrapped = as_json(zip_base64=base64.b64encode(ARCHIVE).decode())

    with serve_in_background(platform) as url:

        def curl(path, *options):
            command = ["curl", "-sS", "--noproxy", "*", *options, url + PATH + path]
            return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

        assert curl("/precheck", *raw)["quota"]["used"] == 1
        assert curl("", *raw, "-H", "X-Lium-Api-Key: key")["status"] == "accepted"
        assert curl("", "-d", as_json(**SOURCES))["status"] == "already-queued"  # sent as a form
        assert (
            curl("", "-H", "Content-Type: application/json", "-d", wrapped)["submission_id"] == ID
        )
        assert curl(f"/{ID}/zone-b", "-d", json.dumps(REPORT))["seq"] == 0
        assert len(curl(f"/{ID}/metrics?zone=b")["reports"]) == 1
        make_it_fail(platform, TRAIN_SCRIPT)
        assert curl(f"/{ID}/retry", "-X", "POST")["status"] == "queued"
