"""`prism up`, with its real API, UI and daemon."""

import base64
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import dagster as dg
import httpx
import psutil
import pytest

from prism_core.hotkeys import to_ss58
from prism_core.intake import write_zip
from prism_core.leaves import Leaf, verify_leaf
from prism_core.outcome import Score
from prism_core.request_auth import sign_request
from prism_core.sr25519 import Keypair
from prism_resources.platform import Platform
from prism_resources.settings import Settings, variable_name
from tests.conftest import QUICK
from tests.toys import toy

pytestmark = pytest.mark.slow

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


@dataclass
class Up:
    folder: Path
    ports: list[int]
    process: subprocess.Popen
    client: httpx.Client
    descendants: set[psutil.Process] = field(default_factory=set)
    answers: list[bytes] = field(default_factory=list)

    @property
    def home(self):
        return self.folder / ".prism"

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
        deadline = time.monotonic() + DEADLINE_S
        while self.process.poll() is None and time.monotonic() < deadline:
            self.note_descendants()
            if found := look():
                return found
            time.sleep(0.5)
        pytest.fail(f"never saw {what}\n{self.output()}")


@pytest.fixture
def up(tmp_path, dev_corpus):
    settings = {**QUICK, "dev_epoch_seconds": 20, "dataset_path": "corpus.parquet"}
    (tmp_path / "corpus.parquet").symlink_to(dev_corpus)
    # Neither may reach the daemon from the folder that the operator happens to be in.
    (tmp_path / ".env").write_text("PRISM_PROFILE=live\n")
    (tmp_path / "harness.py").write_text("raise ImportError('an unrelated module')\n")
    ports = free_ports(2)
    api = httpx.Client(
        base_url=f"http://127.0.0.1:{ports[0]}",
        headers={"Connection": "close"},
        trust_env=False,
        timeout=DEADLINE_S,
    )
    with api, (tmp_path / "output").open("w") as output:
        process = subprocess.Popen(
            [*PRISM, *up_arguments(*ports)],
            cwd=tmp_path,
            env={**os.environ, **{variable_name(k): str(v) for k, v in settings.items()}},
            stdout=output,
            stderr=output,
        )
        running = Up(tmp_path, ports, process, api)
        yield running
    running.note_descendants()
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(60)
    for each in (process, *running.descendants):
        with contextlib.suppress(psutil.NoSuchProcess):
            each.kill()
    process.wait()
    compute = Platform(Settings(home=running.home)).compute
    for pod_id in compute.pods():
        compute.release(pod_id)


def post(up, miner, receiver):
    archive = base64.b64encode(write_zip(toy())).decode()
    body = json.dumps({"miner_hotkey": miner.hotkey, "zip_base64": archive}).encode()
    path = "/v1/submissions"
    headers = sign_request(miner, "POST", path, body, receiver=receiver, now_ns=time.time_ns())
    response = up.client.post(path, content=body, headers=headers)
    assert response.status_code == 202, response.text
    return response.json()["submission_id"]


def assert_one_line(done, *words):
    assert (done.returncode, done.stdout) == (1, "")
    [line] = done.stderr.splitlines()
    assert all(word in line for word in words), line


@pytest.mark.timeout(1800)
def test_a_post_reaches_its_leaf_untouched_and_ctrl_c_stops_everything(up):
    api_url, ui_url = (f"http://127.0.0.1:{port}" for port in up.ports)
    up.wait_for("both addresses", lambda: api_url in up.printed() and ui_url in up.printed())
    assert up.get(f"{ui_url}/server_info")["dagster_version"] == dg.__version__
    public_key = up.get("/v1/status")["public_key"]
    miner = Keypair.generate()
    submission_id = post(up, miner, public_key)
    detail = f"/v1/submissions/{submission_id}"

    second = prism(up.folder, *up_arguments(*free_ports(2)))
    assert_one_line(second, "already running", str(up.home))

    def ended():
        row = up.get(detail)["submission"]
        return row if row["status"] in ("terminated", "failed", "rejected") else None

    up.wait_for("a pod", lambda: up.get(detail)["submission"]["status"] == "running" or ended())
    assert sql(up.folder, "select id from submissions") in ([], [{"id": submission_id}])
    row = up.wait_for("the run's end", ended)
    assert row["status"] == "terminated", row

    def paid():
        weights = up.get("/v1/weights/latest")
        return weights if weights["hotkey_weights"] and weights["leaves"] else None

    weights = up.wait_for("a winner", paid)
    assert weights["hotkey_weights"] == {to_ss58(miner.hotkey): 1.0}
    [body] = [leaf for leaf in weights["leaves"] if leaf["miner_hotkey"] == miner.hotkey]
    score, signature = body["score_or_absence"]["score"]["value"], body["challenge_sig"]
    assert score > 0
    leaf = Leaf(miner.hotkey, body["epoch"], Score(score), bytes.fromhex(signature))
    assert verify_leaf(public_key, leaf)

    query = f"""
        select leaves.score, id from leaves join submissions using (miner_hotkey, score)
        where signature = '{signature}' and delivered
    """
    rows = up.wait_for("the leaf in the lake", lambda: sql(up.folder, query))
    assert rows == [{"score": score, "id": submission_id}]
    for url in ("/v1/recipe", "/v1/status", "/v1/submissions", f"{detail}/events"):
        up.get(url)

    with dg.DagsterInstance.from_config(str(up.home / "dagster")) as dagster:
        runs = dagster.get_runs()
    assert [run.job_name for run in runs if run.is_failure] == [], up.output()
    jobs = {"open_round", "start_submission", "stage_exam", "finish_submission", "emit_epoch"}
    assert jobs <= {run.job_name for run in runs if run.is_success}
    assert "Traceback" not in up.output()

    up.note_descendants()
    assert len(up.descendants) >= 3
    up.process.send_signal(signal.SIGINT)
    assert up.process.wait(DEADLINE_S) == 0
    assert "Traceback" not in up.printed()
    deadline = time.monotonic() + 30
    while (left := list(filter(is_alive, up.descendants))) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert left == []
    for port in up.ports:
        socket.create_server(("127.0.0.1", port)).close()
    assert_the_seed_is_secret(up)


def assert_the_seed_is_secret(up):
    with contextlib.closing(Platform(Settings(home=up.home)).store) as store, store.read() as tx:
        round = tx.rounds.get(1)
    files = [up.folder / "output", *up.home.glob("logs/*"), *up.home.glob("dagster/**/*")]
    places = {str(path): path.read_bytes() for path in files if path.is_file()}
    places["the API"] = b"".join(up.answers)

    def holding(text):
        return [place for place, content in places.items() if text in content]

    assert holding(round.commitment.encode()), "the search cannot see into Dagster's storage"
    seed = round.seed
    for form in (seed, seed.hex().encode(), base64.b64encode(seed), repr(seed)[2:-1].encode()):
        assert holding(form) == []


@pytest.mark.parametrize("taken", [0, 1], ids=["api", "ui"])
def test_a_taken_port_is_named_and_nothing_starts(tmp_path, taken):
    ports = free_ports(2)
    with socket.create_server(("127.0.0.1", ports[taken])):
        done = prism(tmp_path, *up_arguments(*ports))
    assert_one_line(done, f"cannot listen on 127.0.0.1:{ports[taken]}", "in use")
    assert not (tmp_path / ".prism" / "logs").exists()
