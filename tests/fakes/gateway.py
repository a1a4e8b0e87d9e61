"""A gateway on the loopback interface that takes leaves as the real one does."""

import contextlib
import hashlib
import json
import socket
import struct
import threading
import uuid
from http.server import BaseHTTPRequestHandler
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from prism_core.sr25519 import verify
from tests.fakes.loopback import serve

HANG_UP = 0
"""For `before` to return: close the connection without an answer."""

REGISTER_PATH = "/v1/admin/backends"

U64 = Annotated[int, Field(ge=0, lt=1 << 64)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _Value(_Strict):
    value: U64


class _Reason(_Strict):
    reason: int = Field(ge=0, le=7)


class _Score(_Strict):
    score: _Value


class _Absence(_Strict):
    no_score: _Reason


class _Body(_Strict):
    challenge_id: str
    miner_hotkey: str
    epoch: U64
    score_or_absence: _Score | _Absence
    challenge_sig: str


class _Registration(_Strict):
    challenge_id: str
    base_url: str
    weight: int


class FakeGateway:
    """Use as a context manager. It encodes leaves itself, so it checks ours.

    `leaves` maps (epoch, hotkey) to the stored body, and `posts` lists every body received.
    `before(body)` runs ahead of storing. It may block, or return a status to fail with.
    `backends` maps an id to a registration, for which `token` is needed if it is set. The contract
    does not give the body of a 201: that it holds the entry's `id` is an assumption.
    """

    def __init__(self, public_key):
        self.public_key = public_key
        self.leaves = {}
        self.posts = []
        self.before = lambda body: None
        self.connections = []
        self.backends, self.token, self.new_id = {}, None, uuid.uuid4
        self._receipts = {}
        self._lock = threading.Lock()

    def __enter__(self):
        self._server, self.url = serve(_Handler, gateway=self)
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def answer(self, body):
        self.posts.append(body)
        if (status := self.before(body)) is not None:
            return status, {"error": "a fault that the test asked for"}
        try:
            leaf = _Body.model_validate(body)
        except ValidationError as error:
            return 422, {"error": str(error)}
        hotkey, signature = _unhex(leaf.miner_hotkey), _unhex(leaf.challenge_sig)
        if not leaf.challenge_id or len(hotkey) != 32 or len(signature) != 64:
            return 400, {"error": "empty id, or bad hex or length"}
        if leaf.challenge_id != "prism":
            return 404, {"error": "unknown challenge"}
        outcome, told = _outcome(leaf.score_or_absence)
        payload = _sized(b"prism") + hotkey + struct.pack("<Q", leaf.epoch) + outcome
        message = _sized(b"base-rawweight-v1") + _sized(payload)
        if not verify(self.public_key, message, signature, context=b"base-sr25519-v1"):
            return 401, {"error": "bad signature"}
        return self._store((leaf.epoch, hotkey.hex()), hashlib.sha256(payload).digest(), body, told)

    def register(self, body, authorization):
        if (status := self.before(body)) is not None:
            return status, {"error": "a fault that the test asked for"}
        if authorization != (self.token and f"Bearer {self.token}"):
            return 401, {"error": f"{authorization} is not known"}
        try:
            _Registration.model_validate(body)
        except ValidationError as error:
            return 422, {"error": str(error)}
        if body in self.backends.values():
            return 409, {"error": "duplicate backend"}
        self.backends[entry_id := str(self.new_id())] = body
        return 201, {"id": entry_id, **body}

    def unregister(self, entry_id, authorization):
        if authorization != (self.token and f"Bearer {self.token}"):
            return 401, {"error": f"{authorization} is not known"}
        return (200, {}) if self.backends.pop(entry_id, None) else (404, {"error": "no backend"})

    @property
    def round_robin(self):
        return [each["base_url"] for each in self.backends.values()]

    def _store(self, key, digest, body, told):
        receipt = {"id": str(uuid.uuid4()), "challenge_id": "prism", **told}
        receipt["epoch"], receipt["miner_hotkey"] = key
        with self._lock:
            stored_digest, original = self._receipts.get(key, (None, None))
            if stored_digest == digest:
                return 409, {"error": "already stored", "original": original}
            self._receipts[key], self.leaves[key] = (digest, receipt), body
        return 202, receipt if original is None else {**receipt, "superseded": True}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.gateway.connections.append(self.connection)
        with contextlib.suppress(ConnectionError):  # tests kill their clients
            super().handle()

    def do_POST(self):
        self._send(*self._answer(self.rfile.read(int(self.headers["Content-Length"]))))

    def do_DELETE(self):
        entry_id = self.path.removeprefix(f"{REGISTER_PATH}/")
        self._send(*self.server.gateway.unregister(entry_id, self.headers["Authorization"]))

    def _send(self, status, reply):
        if status == HANG_UP:
            self.close_connection = True
            return
        content = json.dumps(reply).encode()
        self.send_response(status)
        if 300 <= status < 400:
            self.send_header("Location", self.path)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def _answer(self, content):
        if self.path not in ("/v1/weights/raw", REGISTER_PATH):
            return 404, {"error": f"no route {self.path}"}
        try:
            body = json.loads(content)
        except ValueError:
            return 400, {"error": "not JSON"}
        if self.path == REGISTER_PATH:
            return self.server.gateway.register(body, self.headers["Authorization"])
        return self.server.gateway.answer(body)

    def log_message(self, *_):
        pass


def _outcome(outcome):
    """Its bytes, and what a receipt says of it."""
    if isinstance(outcome, _Score):
        value = outcome.score.value
        return struct.pack("<BQ", 0, value), {"kind": "score", "score": value}
    reason = outcome.no_score.reason
    return bytes([1, reason]), {"kind": "no_score", "absence_reason": str(reason)}


def _sized(data):
    return bytes([len(data) << 2]) + data


def _unhex(text):
    try:
        return bytes.fromhex(text)
    except ValueError:
        return b""
