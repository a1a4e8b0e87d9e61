"""A miner's view of the API, served in process."""

import json
import time

from fastapi.testclient import TestClient

from api.app import create_app
from prism_core.intake import write_zip
from prism_core.request_auth import sign_request
from prism_core.sr25519 import Keypair
from tests.prism_core.intake.samples import BUNDLE

PATH = "/v1/submissions"
ZIP, JSON = "application/zip", "application/json"
MINER, RIVAL = Keypair.generate(), Keypair.generate()
ARCHIVE = write_zip(BUNDLE)
ADMIN = {"Authorization": "Bearer second"}


def as_json(**fields):
    return json.dumps({"miner_hotkey": MINER.hotkey, **fields}).encode()


def refusal(response):
    body = response.json()
    assert body.keys() == {"error", "code"}, body
    return response.status_code, body["code"]


class Client(TestClient):
    def __init__(self, platform, **options):
        super().__init__(create_app(platform), base_url="http://127.0.0.1", **options)
        self.receiver = platform.signing_key.hotkey

    def signed(self, body=ARCHIVE, *, key=MINER, path=PATH, method="POST", **changes):
        options = {"receiver": self.receiver, "now_ns": time.time_ns(), **changes}
        return sign_request(key, method, path, body, **options)

    def submit(self, body=ARCHIVE, kind=ZIP, *, key=MINER, headers=None):
        """Signed by `key`, unless `headers` are given."""
        headers = self.signed(body, key=key) if headers is None else headers
        return self.post(PATH, content=body, headers={"Content-Type": kind, **headers})

    def ask(self, submission_id, action, headers=None, *, key=MINER):
        """A retry or a cancellation, signed unless `key` is None."""
        path = f"{PATH}/{submission_id}/{action}"
        signature = self.signed(b"", key=key, path=path) if key else {}
        return self.post(path, headers={**signature, **(headers or {})})
