"""`prism up` in a folder of its own, for tests that need the real API, UI and daemon."""

import base64
import contextlib
import json
import os
import socket
import subprocess
import sys
import time

import httpx
import psutil
import pytest

from prism_core.intake import write_zip
from prism_core.request_auth import sign_request
from prism_resources.platform import Platform
from prism_resources.settings import Settings, variable_name

PRISM = [sys.executable, "-P", "-m", "prism_cli"]
DEADLINE_S = 400


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def up_arguments(port, ui_port):
    return ["up", "--port", str(port), "--ui-port", str(ui_port)]


def prism(folder, *arguments):
    """Run a command on the default home, `.prism` in the folder."""
    return subprocess.run(
        [*PRISM, *arguments], cwd=folder, capture_output=True, text=True, timeout=DEADLINE_S
    )


def sql(folder, query):
    done = prism(folder, "sql", query, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Up:
    """Use as a context manager: all that it started ends with the block."""

    def __init__(self, folder, **settings):
        self.folder, self.home, self.ports = folder, folder / ".prism", free_ports(2)
        self.variables = {variable_name(name): str(value) for name, value in settings.items()}
        self.deadline_s = DEADLINE_S
        self.descendants, self.answers, self.wrapper = set(), [], []
        self.api_url, self.ui_url = (f"http://127.0.0.1:{port}" for port in self.ports)
        self.client = httpx.Client(
            base_url=self.api_url,
            headers={"Connection": "close"},
            trust_env=False,
            timeout=DEADLINE_S,
        )

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        self.client.close()
        compute = Platform(Settings(home=self.home)).compute.own
        for pod_id in compute.pods():
            compute.release(pod_id)

    def start(self):
        with (self.folder / "output").open("w") as output:
            self.process = subprocess.Popen(
                [*self.wrapper, *PRISM, *up_arguments(*self.ports)],
                cwd=self.folder,
                env={**os.environ, **self.variables},
                stdout=output,
                stderr=output,
            )

    def kill(self):
        """`kill -9` of every process. Each is stopped first, so that none can start another."""
        stopped = set()
        self.note_descendants()
        while fresh := self.descendants - stopped:
            for each in fresh:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.suspend()
            stopped |= fresh
            self.note_descendants()
        self.process.kill()
        for each in stopped:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
        self.process.wait()
        while any(map(is_alive, stopped)):
            time.sleep(0.05)

    def wait_until_ready(self):
        urls = (self.api_url, self.ui_url)
        self.wait_for("both addresses", lambda: all(url in self.printed() for url in urls))

    def post(self, miner, bundle, headers=()):
        archive = base64.b64encode(write_zip(bundle)).decode()
        body = json.dumps({"miner_hotkey": miner.hotkey, "zip_base64": archive}).encode()
        path, receiver = "/v1/submissions", self.get("/v1/status")["public_key"]
        signed = sign_request(miner, "POST", path, body, receiver=receiver, now_ns=time.time_ns())
        response = self.client.post(path, content=body, headers={**signed, **dict(headers)})
        assert response.status_code == 202, response.text
        return response.json()["submission_id"]

    def printed(self):
        return (self.folder / "output").read_text()

    def output(self):
        files = [self.folder / "output", *sorted(self.home.glob("logs/*.log"))]
        return "\n".join(f"--- {path.name}\n{path.read_text()}" for path in files)

    def note_descendants(self):
        if self.process.poll() is None:
            self.descendants.update(psutil.Process(self.process.pid).children(recursive=True))

    def get(self, url):
        response = self.client.get(url).raise_for_status()
        self.answers.append(response.content)
        return response.json()

    def wait_for(self, what, look):
        deadline = time.monotonic() + self.deadline_s
        while self.process.poll() is None and time.monotonic() < deadline:
            self.note_descendants()
            if found := look():
                return found
            time.sleep(0.5)
        pytest.fail(f"never saw {what}\n{self.output()}")
