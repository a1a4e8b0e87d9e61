"""Against a real OpenSSH server. A shell script stands where the examiner would run."""

import os
import socket
import time
import tracemalloc

import psutil
import pytest

from harness.protocol.order import Order, Pretrained
from prism_core.errors import OperatorFault
from prism_resources.compute import TooLarge
from prism_resources.compute.ssh import Address, SshCompute, link, pods, public_key
from prism_resources.compute.ssh.pods import parse_target
from prism_resources.settings import Settings
from tests.support.sshd import Sshd, pod_python, sshd, write_key  # noqa: F401

pytestmark = pytest.mark.slow
POD = "prism-test-1"
DONE = '{"format":1,"state":"done","detail":"","heartbeat_ms":1}'
EXAMINER = f"""*harness.examiner*) echo $$ >>run/starts
  until [ -e run/end ]; do sleep 0.05; done
  echo '{DONE}' >run/new; mv run/new run/results/train.status.json; exit ;;"""


@pytest.fixture
def server(request):
    return request.getfixturevalue("sshd")


@pytest.fixture
def make_box(server, tmp_path):
    python = pod_python(tmp_path, cases=EXAMINER)

    def make(folder="pods", **changes):
        settings = Settings(**{**server.settings, "pod_python": python, **changes})
        return SshCompute(settings, tmp_path / "state", settings.ssh_key_file, folder=folder)

    return make


@pytest.fixture
def box(make_box):
    return make_box()


@pytest.fixture
def inputs(tmp_path):
    (tmp_path / "inputs").mkdir()
    order = Order(subject=Pretrained(name="toy"), probes={}, jail="none")
    order.write(tmp_path / "inputs" / "order.json")
    return tmp_path / "inputs"


@pytest.fixture
def run(tmp_path):
    (path := tmp_path / "box" / "pods" / POD / "run" / "results").mkdir(parents=True)
    return path.parent


def until(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def begin(box, inputs, tmp_path):
    box.provide(POD, inputs)
    box.start(POD, "train")
    starts = tmp_path / "box" / "pods" / POD / "run" / "starts"
    return starts.parent, psutil.Process(int(until(lambda: starts.exists() and starts.read_text())))


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_phase_outlives_the_server_and_starts_once(server, box, inputs, tmp_path):
    run, _ = begin(box, inputs, tmp_path)
    server.stop(kill_sessions=False)
    with pytest.raises(OperatorFault, match="cannot reach"):
        box.poll(POD, "train")
    again = Sshd(server.folder, public_key(server.settings["ssh_key_file"]), port=server.port)
    try:
        box.start(POD, "train")
        assert box.poll(POD, "train").state == "running"
        (run / "end").touch()
        until(lambda: box.poll(POD, "train").state == "done")
        (run / "results" / "train.status.json").unlink()
        box.start(POD, "train")
        until(lambda: box.poll(POD, "train").state == "failed")
        assert len((run / "starts").read_text().split()) == 1
        until(lambda: not again.links())
    finally:
        again.stop()


def test_release_ends_the_phase_and_leaves_an_audit_alone(box, make_box, inputs, tmp_path):
    _, examiner = begin(box, inputs, tmp_path)
    audits = make_box("audits")
    audits.provide(POD, inputs)
    box.release(POD)
    until(lambda: is_gone(examiner))
    assert (box.pods(), audits.pods()) == ([], [POD])


@pytest.mark.parametrize("kill", [os.kill, lambda pid, how: os.killpg(os.getpgid(pid), how)])
def test_a_killed_examiner_is_lost(box, inputs, tmp_path, kill):
    kill(begin(box, inputs, tmp_path)[1].pid, 9)
    failure = until(lambda: box.poll(POD, "train").failure)
    assert (failure.stage, failure.reason) == ("examiner", "lost")


def drop_at(patch, server, method, moved_bytes):
    real, moved = getattr(link._Pipe, method), []

    def dropping(pipe, data):
        if sum(moved) > moved_bytes:
            server.drop_links()
        moved.append(real(pipe, data))
        return moved[-1]

    patch.setattr(link._Pipe, method, dropping)


def test_a_dropped_transfer_leaves_nothing_and_is_repeated(server, box, inputs, tmp_path):
    (inputs / "big").write_bytes(data := os.urandom(24 << 20))
    pod, copy = tmp_path / "box" / "pods" / POD, tmp_path / "copy"
    for method, call, made in [
        ("write", lambda: box.provide(POD, inputs), pod / "run" / "big"),
        ("write", lambda: box.put_exam(POD, inputs / "big"), pod / "run" / "exam.json"),
        ("readinto", lambda: box.fetch(POD, "big", copy), copy),
    ]:
        with pytest.MonkeyPatch.context() as patch, pytest.raises(OperatorFault):
            drop_at(patch, server, method, 1 << 20)
            call()
        assert not made.exists()
        call()
        assert made.read_bytes() == data
    box.release(POD)
    assert list(pod.parent.iterdir()) == []


def test_a_transfer_holds_far_less_than_its_file(box, inputs, tmp_path):
    with (inputs / "big").open("wb") as file:
        file.truncate(64 << 20)
    tracemalloc.start()
    try:
        box.provide(POD, inputs)
        assert box.fetch(POD, "big", tmp_path / "copy")
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()


def test_a_result_on_one_long_line_is_read_whole(box, run, tmp_path):
    (run / "results" / "training.json").write_text(line := f'{{"a": "{"x" * 6_000_000}"}}')
    assert box.fetch(POD, "results/training.json", tmp_path / "copy")
    assert (tmp_path / "copy").read_text() == line


def test_only_a_plain_file_of_the_run_within_its_limit_is_fetched(box, run, tmp_path):
    (run / "results" / "file").write_text("12345")
    (run / "link").symlink_to("results/file")
    (run / "linked").symlink_to("results")
    os.mkfifo(run / "pipe")
    for name in ("link", "linked/file", "pipe", "results"):
        assert not box.fetch(POD, name, tmp_path / "copy")
    for name in ("../run/results/file", "/results/file", "a b"):
        with pytest.raises(OperatorFault, match="plain name"):
            box.fetch(POD, name, tmp_path / "copy")
    with pytest.raises(TooLarge):
        box.fetch(POD, "results/file", tmp_path / "copy", max_bytes=4)
    assert not (tmp_path / "copy").exists()


def test_a_bad_status_is_unknown_and_never_a_result(box, run):
    for text in ("{", DONE.replace("done", "failed"), DONE + " " * (2 << 20)):
        (run / "results" / "train.status.json").write_text(text)
        with pytest.raises(OperatorFault):
            box.poll(POD, "train")


def test_a_host_is_held_to_its_first_key_or_the_configured_one(server, box, make_box, tmp_path):
    other = public_key(write_key(tmp_path / "other.key"))
    assert box.reachable()
    (pinned,) = (tmp_path / "state").iterdir()
    assert pinned.read_text().strip() == server.host_key
    pinned.write_text(other)
    assert make_box(ssh_host_key=f"{server.host_key} comment").reachable()
    for refusing, words in [
        (box, "another host key"),
        (make_box(ssh_host_key=other), "another host key than the one in PRISM_SSH_HOST_KEY"),
        (make_box(ssh_host_key="nonsense"), "PRISM_SSH_HOST_KEY must hold"),
        (make_box(ssh_key_file=pinned), "must be a private SSH key"),
        (make_box(ssh_host_key=server.host_key, ssh_key_file=tmp_path / "other.key"), "not accept"),
    ]:
        with pytest.raises(OperatorFault, match=words):
            refusing.pods()


def test_a_silent_host_or_command_is_given_up(box, make_box, monkeypatch):
    monkeypatch.setattr(link, "SILENCE_S", 0.2)
    monkeypatch.setattr(pods, "POLL", "sleep 500")
    with pytest.raises(OperatorFault, match="in time"):
        box.poll(POD, "train")
    monkeypatch.setattr(link, "CONNECT_S", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert not make_box(ssh_target=f"me@127.0.0.1:{silent.getsockname()[1]}").reachable()


def test_gpus_are_listed_through_a_talkative_login(server, make_box, tmp_path):
    (tmp_path / "nvidia-smi").write_text("echo 'GPU 0: NVIDIA B200 (UUID: a)'; echo '  MIG 1g'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    noise = "printf 'GPU 9: welcome'; head -c 10000000 /dev/zero >&2"
    config = f'ForceCommand {noise}; PATH={tmp_path}:$PATH; eval "$SSH_ORIGINAL_COMMAND"'
    loud = Sshd(tmp_path / "loud", public_key(server.settings["ssh_key_file"]), config=config)
    try:
        box = make_box(ssh_target=loud.target)
        assert box.gpus() == ["GPU 0: NVIDIA B200 (UUID: a)"]
        (tmp_path / "nvidia-smi").write_text("echo 'no driver'; exit 9")
        assert box.gpus() == []
    finally:
        loud.stop()


def test_a_target_is_a_user_a_host_and_perhaps_a_port():
    assert parse_target("me@box") == Address("me", "box", 22)
    assert parse_target("me@[::1]:2222") == Address("me", "::1", 2222)
    for target in ("box", "me@box:0", "me@box:99999", "me@box -p 22"):
        with pytest.raises(OperatorFault, match="PRISM_SSH_TARGET"):
            parse_target(target)
