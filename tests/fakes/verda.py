"""Verda on the loopback interface. Each job runs the deployment's own command, in a new folder."""

import contextlib
import http.client
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import psutil
import pytest

from prism_core.payer import VerdaPayer
from tests.fakes.loopback import serve

KEYS = {
    "client_id": "planted-verda-client",
    "client_secret": "planted-verda-secret",
    "inference_key": "planted-verda-inference",
}
PAYER = VerdaPayer(**KEYS)
IMAGE = "registry.invalid/prism/pod@sha256:" + "ab" * 32
MESSAGE_BYTES = 8 << 20
"""A job's request and its reply are queued messages. Verda publishes no figure for their size."""
DELETE_WAIT_S = 60


@dataclass
class Job:
    deployment: str
    id: str
    request: Path
    status: str = "Queue"
    reply: Path | None = None
    environment: dict = field(default_factory=dict)
    process: subprocess.Popen | None = None
    thread: threading.Thread | None = None

    def complete(self, reply):
        """End a held job with these bytes, as a container that was tampered with could."""
        self.reply = self.request.with_suffix(".reply")
        self.reply.write_bytes(reply)
        self.status = "Completed"


class FakeVerda:
    """Use as a context manager. `jobs` lists every job posted, even two under one id.

    Calls are named token, offers, prices, create, list, get, state, delete, job, status and result.
    `lose` lists calls whose next answer is dropped after they have taken effect; a result is cut
    off halfway. `refuse` maps a call to the (status, code, message) that it gets instead.
    `sold_out` holds GPU names. With `hold`, jobs stay queued until `run` or `Job.complete`.
    A deployment is `terminating` for `slow_delete` looks after its deletion. A request or a reply
    over `max_bytes` gets 413, and a reply arrives as JSON or as text, never as the bytes it was.
    """

    def __init__(self, root):
        self.root = root
        self.offers = [("H200", 1), ("GB200", 1), ("B200", 2), ("B200", 1)]
        self.prices = {("H200", 1): 3.3, ("GB200", 1): 7, ("B200", 2): 11, ("B200", 1): 5.5}
        self.max_bytes, self.paths, self.closing = MESSAGE_BYTES, [], threading.Event()
        self.deployments, self.jobs, self.calls, self.tokens = {}, [], [], set()
        self.lose, self.refuse, self.sold_out = [], {}, set()
        self.hold, self.slow_delete, self.endpoint = False, 0, None
        self._terminating = {}
        self._lock = threading.RLock()

    def __enter__(self):
        self.root.mkdir(parents=True, exist_ok=True)
        self._server, self.url = serve(_Handler, verda=self)
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()
        for job in self.jobs:
            self.kill_replica(job.deployment)
            if job.thread:
                job.thread.join()

    def settings(self):
        return {
            "compute": "verda",
            "verda_url": f"{self.url}/v1",
            "pod_image_ref": IMAGE,
            "pod_python": sys.executable,
            "pod_poll_s": 0.1,
        }

    def kill_replica(self, name):
        """Its job never ends. The contract names no status for that."""
        with self._lock:
            for job in self.jobs:
                if job.deployment == name and job.process and job.process.poll() is None:
                    _kill_tree(job.process.pid)

    def vanish(self, name):
        with self._lock:
            self.kill_replica(name)
            self.deployments.pop(name, None)

    def run(self, job):
        """Start a replica. As a runtime would, it maps the container's port and its volume."""
        (container,) = self.deployments[job.deployment]["containers"]
        given = {each["name"]: each["value_or_reference_to_secret"] for each in container["env"]}
        assert (given["JOB_HOST"], given["JOB_PORT"]) == ("0.0.0.0", str(container["exposed_port"]))
        assert container["volume_mounts"] == [{"type": "scratch", "mount_path": given["JOB_ROOT"]}]
        home = tempfile.mkdtemp(prefix="replica-", dir=self.root)
        (volume := Path(home, "volume")).mkdir()
        job.environment = {"PATH": os.environ["PATH"], "HOME": home, **given}
        job.process = subprocess.Popen(
            container["entrypoint_overrides"]["cmd"],
            cwd=home,
            env={**job.environment, "JOB_HOST": "127.0.0.1", "JOB_PORT": "0", "JOB_ROOT": volume},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
        )
        job.status = "Inference"
        job.thread = threading.Thread(target=_deliver, args=[job, container], daemon=True)
        job.thread.start()

    def answer(self, call, name, headers, body):
        self.calls.append(call)
        if call in self.refuse:
            return _error(*self.refuse[call])
        keys = {KEYS["inference_key"]} if call in ("job", "status", "result") else self.tokens
        if call != "token" and headers["Authorization"] not in {f"Bearer {key}" for key in keys}:
            return _error(401, "unauthorized_request", f"bad {headers['Authorization']}")
        with self._lock:
            if name in self._terminating and call == "get":
                self._terminating[name] -= 1
                if self._terminating[name] < 0:
                    del self._terminating[name]
                    self.vanish(name)
            if name is not None and name not in self.deployments:
                return _error(404, "not_found", "no such deployment")
            return getattr(self, f"_{call}")(name, headers, body)

    def _token(self, name, headers, body):
        client = {key: KEYS[key] for key in ("client_id", "client_secret")}
        if json.loads(body) != {"grant_type": "client_credentials", **client}:
            return _error(401, "unauthorized_request", f"no client has {body.decode()}")
        self.tokens.add(token := f"planted-verda-token-{secrets.token_hex(8)}")
        return 200, {"access_token": token, "expires_in": 600}

    def _offers(self, *_):
        return 200, [{"name": n, "size": size, "is_available": False} for n, size in self.offers]

    def _prices(self, *_):
        return 200, [
            {
                "model": model,
                "name": f"{model} SXM",
                "gpu": {"number_of_gpus": count},
                "serverless_price": str(usd),
                "serverless_spot_price": str(usd / 4),
                "currency": "usd",
            }
            for (model, count), usd in self.prices.items()
        ]

    def _create(self, name, headers, body):
        asked = json.loads(body)
        (container,) = asked["containers"]
        gpu, scaling = asked["compute"], asked["scaling"]
        if max(map(len, container["entrypoint_overrides"]["cmd"])) > 253:
            return _error(400, "invalid_request", "a cmd argument is over 253 characters")
        if (gpu["name"], gpu["size"]) not in self.offers or scaling["deadline_seconds"] <= 0:
            return _error(400, "invalid_request", "no such compute, or no deadline")
        if asked["name"] in self.deployments:
            return _error(400, "invalid_request", "the name is taken")
        if gpu["name"] in self.sold_out:
            return _error(503, "service_unavailable", "no available resources")
        endpoint = self.endpoint or f"{self.url}/endpoints/{asked['name']}"
        self.deployments[asked["name"]] = {**asked, "endpoint_base_url": endpoint}
        return 201, self.deployments[asked["name"]]

    def _list(self, *_):
        return 200, [{"name": name} for name in self.deployments]

    def _get(self, name, *_):
        return 200, self.deployments[name]

    def _state(self, name, *_):
        return 200, {"status": "terminating" if name in self._terminating else "running"}

    def _delete(self, name, *_):
        if self.slow_delete:
            self._terminating.setdefault(name, self.slow_delete)
        else:
            self.vanish(name)
        return 200, {}

    def _job(self, name, headers, body):
        if headers["Content-Type"] != "application/octet-stream":
            return _error(400, "invalid_request", "a job is a stream of bytes")
        if len(body) > self.max_bytes:
            return _error(413, "invalid_request", "the message is too large")
        job = Job(name, headers["X-Inference-Id"], self.root / f"job-{len(self.jobs)}.tar")
        job.request.write_bytes(body)
        self.jobs.append(job)
        if not self.hold:
            self.run(job)
        return 202, {"Id": job.id}

    def _find(self, name, headers):
        wanted = (name, headers["X-Inference-Id"])
        return next((job for job in self.jobs if (job.deployment, job.id) == wanted), None)

    def _status(self, name, headers, body):
        job = self._find(name, headers)
        return (200, {"Status": job.status}) if job else _error(404, "not_found", "no such job")

    def _result(self, name, headers, body):
        job = self._find(name, headers)
        if not (job and job.reply):
            return _error(404, "not_found", "not yet")
        if job.reply.stat().st_size > self.max_bytes:
            return _error(413, "invalid_request", "the message is too large")
        text = job.reply.read_bytes().decode(errors="replace")
        with contextlib.suppress(ValueError):
            text = json.dumps(json.loads(text), indent=1)
        return 200, text.encode()


def _error(status, code, message):
    return status, {"code": code, "message": message}


def _kill_tree(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in (parent := psutil.Process(pid), *parent.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def _deliver(job, container):
    reply = job.request.with_suffix(".reply")
    with job.process, contextlib.suppress(OSError, http.client.HTTPException):  # a dead replica
        if not (listening := job.process.stdout.readline()):
            return
        link = http.client.HTTPConnection("127.0.0.1", int(listening.split()[-1]))
        with contextlib.closing(link), job.request.open("rb") as request, reply.open("wb") as file:
            link.request("GET", container["healthcheck"]["path"])
            assert link.getresponse().status == 200
            link.request("POST", "/job", request)
            shutil.copyfileobj(link.getresponse(), file)
        job.process.wait()
        job.reply, job.status = reply, "Completed"
    shutil.rmtree(job.environment["HOME"], ignore_errors=True)


ROUTES = {
    "token": "POST /v1/oauth2/token",
    "offers": "GET /v1/serverless-compute-resources",
    "prices": "GET /v1/container-types",
    "create": "POST /v1/job-deployments",
    "list": "GET /v1/job-deployments",
    "get": "GET /v1/job-deployments/(?P<name>[^/]+)",
    "state": "GET /v1/job-deployments/(?P<name>[^/]+)/status",
    "delete": "DELETE /v1/job-deployments/(?P<name>[^/]+)",
    "job": "POST /endpoints/(?P<name>[^/]+)/job",
    "status": "GET /(?:endpoints|tasks)/status/(?P<name>[^/]+)",
    "result": "GET /(?:endpoints|tasks)/result/(?P<name>[^/]+)",
}


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):  # tests kill their clients
            super().handle()

    def do_GET(self):
        verda, size = self.server.verda, int(self.headers["Content-Length"] or 0)
        if len(body := self.rfile.read(size)) < size:
            return
        call, (status, reply) = None, _error(404, "not_found", "no such route")
        path, _, query = self.path.partition("?")
        verda.paths.append(path)
        if self.command == "DELETE" and "timeout=0" not in query.split("&"):
            verda.closing.wait(DELETE_WAIT_S)
        for name, route in ROUTES.items():
            if match := re.fullmatch(route, f"{self.command} {path}"):
                call, deployment = name, match.groupdict().get("name")
                status, reply = verda.answer(call, deployment, self.headers, body)
        if is_lost := call in verda.lose:
            verda.lose.remove(call)
        if isinstance(reply, bytes):
            self._begin(status, len(reply))
            self.wfile.write(reply[: len(reply) // 2] if is_lost else reply)
        elif not is_lost:
            self._begin(status, len(content := json.dumps(reply).encode()))
            self.wfile.write(content)

    do_POST = do_DELETE = do_GET  # noqa: N815

    def _begin(self, status, size):
        self.send_response(status)
        self.send_header("Content-Length", str(size))
        if status == 429:
            self.send_header("Retry-After", "7")
        if 300 <= status < 400:
            self.send_header("Location", "/v1/serverless-compute-resources")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def verda(tmp_path):
    with FakeVerda(tmp_path / "verda") as stand_in:
        yield stand_in


@pytest.fixture
def verda_platform(make_platform, tmp_path):
    """A platform and its backend. It needs no other fixture of this file; see `platform.verda`."""
    with FakeVerda(tmp_path / "verda") as stand_in:
        platform = make_platform(**stand_in.settings())
        platform.verda = stand_in
        yield platform, platform.compute.rented(PAYER)
