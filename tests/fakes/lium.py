"""Lium's API on loopback. Each running pod is a real OpenSSH server in a clean folder."""

import contextlib
import json
import re
import shutil
import threading
import time
import uuid
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from prism_core.payer import LiumPayer
from prism_resources.compute.lium import renting
from prism_resources.compute.lium.backend import POD_ROOT
from prism_resources.settings import Settings, variable_name
from tests.fakes.loopback import serve
from tests.support.sshd import Sshd, pod_python

KEY = "sk_planted_lium_key_5f0c1e"
PUBLIC_TEMPLATE = Settings.model_fields["pod_template_id"].default
RENT = "POST /executors/.*/rent"
HANG_UP = 0
"""As a status: close the connection without an answer."""
SHELL = 'ForceCommand cd "$HOME" && PATH="$HOME/bin:$PATH" && eval "$SSH_ORIGINAL_COMMAND"'


def host(name, machine_name="NVIDIA B200", gpus=8, price=5.5, **more):
    """An executor that can be split. Lium may send counts as strings."""
    row = {"id": name, "machine_name": machine_name, "gpu_count": str(gpus), "price_per_gpu": price}
    return {**row, "available_gpu_count": gpus, "min_gpu_count_for_rental": 1, **more}


def error(status, code="", message="", **headers):
    body = {"error": {"code": code, "message": message, "hint": "", "request_id": "401-429"}}
    return status, body, {name.replace("_", "-"): value for name, value in headers.items()}


@dataclass
class Pod:
    name: str
    key: str = field(repr=False)
    executor: dict
    body: dict
    gpu_count: int
    folder: Path
    id: str
    listed_at: float
    status: str = "PENDING"
    sshd: Sshd | None = None
    deleted: bool = False

    def row(self):
        command = self.sshd and f"ssh {self.sshd.user}@127.0.0.1 -p {self.sshd.port}"
        price = self.executor["price_per_gpu"] * self.gpu_count
        row = {"id": self.id, "pod_name": self.name, "status": self.status, "price": price}
        row |= {"gpu_count": str(self.gpu_count), "executor": self.executor}
        return {**row, "ssh_connect_cmd": command, "ports_mapping": {}}


class FakeLium:
    """Use as a context manager. Any key is an account of its own, unless it is in `revoked`.

    `rents` lists every pod ever made, and `calls` every (route, body, idempotency key).
    `before(route)` and `after(route)` run around each call, and may block or kill the caller.
    With `containers`, which needs root, each pod is the container-like host, and keeps its run
    where a real one does.
    """

    def __init__(self, folder, *, containers=False):
        self.folder, self.containers = Path(folder), containers
        self.executors = [host(f"host-{n}") for n in range(3)]
        self.features = ["rent_idempotency"]
        self.sold_out = False
        self.boots = True  # else pods stay PENDING
        self.unlisted_s = 0
        self.cards = None  # what nvidia-smi shows, if not what was rented
        self.splits = True  # else every free GPU is billed, whatever was asked for
        self.forbidden_templates = set()
        self.revoked = set()
        self.rents, self.calls, self.replays = [], [], {}
        self.templates, self.ssh_keys = defaultdict(list), defaultdict(list)
        self.before = self.after = lambda route: None
        self._faults = []
        self._lock = threading.RLock()

    def __enter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        self._python = str(pod_python(self.folder))
        self._server, self.url = serve(_Handler, lium=self)
        self.url += "/api"
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        with self._lock:
            self.boots = False
            for pod in self.rents:
                self._delete(pod)

    def settings(self):
        root = {} if self.containers else {"pod_root": "prism-pods"}
        return {"compute": "lium", "lium_url": self.url, "pod_python": self._python, **root}

    def environment(self):
        """The same, for another process."""
        return {variable_name(name): value for name, value in self.settings().items()}

    def pods(self, key=None):
        """The names of the pods that exist, listed yet or not."""
        return [pod.name for pod in self.rents if not pod.deleted and key in (None, pod.key)]

    def pod(self, name):
        return [pod for pod in self.rents if pod.name == name][-1]

    def fail(self, route, answer, *, times=1, done=False):
        """Give `answer` to the next calls that match `route`. With `done` they still act."""
        self._faults += [(route, answer, done)] * times

    def recover(self):
        """Forget the failures that no call has met yet."""
        with self._lock:
            self._faults.clear()

    def lose_rent_answer(self):
        self.fail(RENT, error(HANG_UP), done=True)

    def rate_limit(self, *, retry_after_s=1, rents_anyway=False):
        answer = error(429, "rate_limited", Retry_After=str(retry_after_s))
        self.fail(RENT, answer, done=rents_anyway)

    def kill(self, name, *, vanish=False):
        """The machine dies. Its row stays, as FAILED, unless it vanishes."""
        with self._lock:
            pod = self.pod(name)
            if pod.sshd:
                pod.sshd.stop()
            pod.status = "FAILED"
            if vanish:
                self._delete(pod)

    def drop_links(self, name):
        self.pod(name).sshd.drop_links()

    def answer(self, route, key, body, once):
        self.before(route)
        with self._lock:
            self.calls.append((route, body, once))
            fault = next((each for each in self._faults if re.fullmatch(each[0], route)), None)
            if fault is None or fault[2]:
                answer = self._serve(route, key, body, once)
            if fault is not None:
                self._faults.remove(fault)
                answer = fault[1]
        self.after(route)
        return answer

    def _serve(self, route, key, body, once):
        if not key or key in self.revoked:
            return error(401, "invalid_api_key", f"no such key: {key}")
        mine = {pod.id: pod for pod in self.rents if pod.key == key}
        match route.replace(" /", "/").split("/"):
            case ["GET", "version"]:
                return 200, {"features": self.features}, {}
            case ["GET", "executors"]:
                return 200, [] if self.sold_out else list(map(self._offer, self.executors)), {}
            case [method, ("ssh-keys" | "templates") as kind]:
                rows = (self.ssh_keys if kind == "ssh-keys" else self.templates)[key]
                if method == "POST":
                    rows.append({**body, "id": str(uuid.uuid4())})
                shown = ("id", "name", "public_key", "docker_image", "is_private")
                rows = [{name: row[name] for name in shown if name in row} for row in rows]
                return 200, rows[-1] if method == "POST" else rows, {}
            case ["POST", "executors", executor_id, "rent"]:
                if once is None or "rent_idempotency" not in self.features:
                    return self._rent(key, executor_id, body)
                if (key, once) in self.replays:
                    return *self.replays[key, once][:2], {"Idempotent-Replayed": "true"}
                return self.replays.setdefault((key, once), self._rent(key, executor_id, body))
            case ["GET", "pods"]:
                return 200, [self._advance(pod) for pod in mine.values() if _is_listed(pod)], {}
            case ["GET", "pods", pod_id, "events"] if pod_id in mine:
                event = {"error": True, "reason": "NodeDown", "detail": "the host went away"}
                return 200, [event] if mine[pod_id].status == "FAILED" else [], {}
            case ["DELETE", "pods", pod_id] if pod_id in mine and not mine[pod_id].deleted:
                self._delete(mine[pod_id])
                return 200, {"success": True}, {}
        return error(404, "not_found", route)

    def _offer(self, executor):
        held = [p.gpu_count for p in self.rents if p.executor is executor and not p.deleted]
        return {**executor, "available_gpu_count": executor["available_gpu_count"] - sum(held)}

    def _rent(self, key, executor_id, body):
        executor = next((each for each in self.executors if each["id"] == executor_id), None)
        if executor is None or self.sold_out:
            return error(404, "not_found", "no such executor")
        known = [PUBLIC_TEMPLATE, *(row["id"] for row in self.templates[key])]
        if body["template_id"] not in set(known) - self.forbidden_templates:
            return error(400, message="You don't have permission to rent this template")
        if not set(body["user_public_key"]) <= {row["public_key"] for row in self.ssh_keys[key]}:
            return error(400, message="the SSH key is not registered")
        if not 1 <= body.get("termination_hours", 1) <= 720:
            return error(422, message="termination_hours is from 1 to 720")
        free = self._offer(executor)["available_gpu_count"]
        count = body.get("gpu_count", free) if self.splits else free
        least = executor["min_gpu_count_for_rental"] or int(executor["gpu_count"])
        if not least <= count <= free:
            return error(400, message="Provider doesn't allow GPU splitting")
        pod_id, listed_at = str(uuid.uuid4()), time.monotonic() + self.unlisted_s
        folder = self.folder / pod_id[:8]
        self.rents.append(
            Pod(body["pod_name"], key, executor, body, count, folder, pod_id, listed_at)
        )
        return 200, {"success": True, "pod_id": pod_id}, {}

    def _advance(self, pod):
        """A pod is listed as PENDING once, and runs from then on."""
        row = pod.row()
        if pod.status == "PENDING" and self.boots:
            cards = self.cards or [pod.executor["machine_name"]] * pod.gpu_count
            lines = [f"GPU {n}: {card} (UUID: GPU-{uuid.uuid4()})" for n, card in enumerate(cards)]
            tool = pod.folder / "bin" / "nvidia-smi"
            tool.parent.mkdir(parents=True)
            tool.write_text("\n".join(["#!/bin/sh", "cat <<'END'", *lines, "END\n"]))
            tool.chmod(0o755)
            keys = "\n".join(pod.body["user_public_key"])
            pod.sshd = Sshd(pod.folder, keys, config=SHELL, is_pod=self.containers)
            pod.status = "RUNNING"
        return row

    def _delete(self, pod):
        if pod.sshd and not pod.deleted:
            pod.sshd.stop()
            shutil.rmtree(pod.folder, ignore_errors=True)
            if self.containers:
                shutil.rmtree(Path(POD_ROOT, "pods", pod.name), ignore_errors=True)
        pod.deleted = True


def _is_listed(pod):
    return not pod.deleted and time.monotonic() >= pod.listed_at


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):  # tests kill their clients
            super().handle()

    def do_GET(self):
        length = int(self.headers["Content-Length"] or 0)
        if len(content := self.rfile.read(length)) < length:
            return
        status, reply, headers = self.server.lium.answer(
            f"{self.command} {self.path.removeprefix('/api')}",
            self.headers["X-API-Key"],
            json.loads(content or "null"),
            self.headers["Idempotency-Key"],
        )
        if status != HANG_UP:
            content = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
            self.send_response(status)
            for name, value in {**headers, "Content-Length": str(len(content))}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    def do_POST(self):
        self.do_GET()

    def do_DELETE(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def lium(tmp_path, monkeypatch):
    """The stand-in. In this process, the backend hardly pauses between two listings."""
    monkeypatch.setattr(renting, "PAUSE_S", 0.01)
    with FakeLium(tmp_path / "lium") as server:
        yield server


@pytest.fixture
def lium_platform(tmp_path, make_platform, monkeypatch):
    """(platform, compute) on the account of KEY. The stand-in is `platform.lium`."""
    monkeypatch.setattr(renting, "PAUSE_S", 0.01)
    with FakeLium(tmp_path / "lium") as server:
        platform = make_platform(**server.settings())
        platform.lium = server
        yield platform, platform.compute.rented(LiumPayer(api_key=KEY))
