"""The jail that needs no namespace, and how a pod comes to choose it."""

import json
import os
import select
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from harness.doctor import checks
from harness.doctor.bench import Bench
from harness.doctor.diagnosis import diagnose, examine
from harness.jail.bubblewrap import NoJail
from harness.jail.process import Jail, _is_alive
from harness.jail.seccomp_jail import landlock, seccomp, world_writable
from harness.jail.seccomp_jail.jail import _as_root, _processes, best_kind
from harness.jail.seccomp_jail.link_inputs import link_inputs
from harness.protocol.order import Host, Limits
from tests.conftest import ROOT
from tests.fakes.container import in_container, needs_root, on_pod

pytestmark = [pytest.mark.slow, needs_root]
needs_landlock = pytest.mark.skipif(not landlock.is_available(), reason="no Landlock here")
BEST = best_kind()


@pytest.fixture
def public():
    """Unlike pytest's own folders, one that every user may enter."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.fixture
def usual_places(monkeypatch):
    """Spares a search of the whole disk, on which other tests are at work."""
    monkeypatch.setattr(
        world_writable, "all_places", lambda: ["/tmp", "/var/tmp", "/dev/shm", "/run/lock"]
    )


def printed(tmp_path, code, kind=BEST, **options):
    with Jail(kind=kind, limits=Limits(), scratch=tmp_path, **options) as jail:
        jail.start(["-c", code])
        jail.wait(60)
        return jail.log.text().strip()


def choose(folder):
    command = [sys.executable, "-m", "harness.doctor", "--choose", folder]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_bubblewrap_is_chosen_where_it_holds(tmp_path):
    assert choose(tmp_path).returncode == 0
    assert Host.read(tmp_path / "host.json") == Host(jail="bubblewrap")


def test_the_seccomp_jail_is_chosen_where_namespaces_are_denied(public, tmp_path):
    host = Host(hidden=[tmp_path], corpus=public / "corpus.parquet")
    host.corpus.touch()
    host.write(public / "host.json")
    done = on_pod(choose, public)
    assert done.returncode == 0, done.stderr
    assert Host.read(public / "host.json") == host.model_copy(update={"jail": BEST})
    assert public.stat().st_mode & 0o777 == 0o700


def test_both_reasons_are_given_where_neither_holds(tmp_path):
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as secret:
        Path(secret.name).chmod(0o644)
        Host(hidden=[secret.name]).write(tmp_path / "host.json")
        done = in_container(choose, tmp_path)
    assert done.returncode == 1 and Host.read(tmp_path / "host.json").jail is None
    assert "bubblewrap: starts: unshare: unshare failed" in done.stderr
    assert f"{BEST}: starts: confine: any user can read {secret.name}" in done.stderr


def test_the_doctor_reports_the_seccomp_jail_where_bubblewrap_fails(monkeypatch):
    monkeypatch.setattr("harness.doctor.diagnosis.REMEDIES", {checks.disk: ""})
    diagnosis = in_container(diagnose)
    assert (diagnosis.ok, diagnosis.second.ok, diagnosis.second.jail) == (False, True, BEST)


@pytest.mark.parametrize("check", [checks.files, checks.read_only, checks.leftovers])
def test_permissions_alone_hold(tmp_path, usual_places, check):
    finding = examine(check, Bench(tmp_path, "seccomp"))
    assert finding.status == "ok", finding.detail


def test_without_landlock_a_secret_that_all_can_read_stops_the_jail(tmp_path, public, usual_places):
    options = {"kind": "seccomp", "hidden": [public]}
    assert printed(tmp_path, "print('ran')", **options).startswith("confine: any user can read")
    assert public.stat().st_mode & 0o777 == 0o755
    public.chmod(0o700)
    assert printed(tmp_path, "print('ran')", **options) == "ran"


@needs_landlock
def test_landlock_hides_a_secret_inside_this_python(tmp_path):
    code = "import psutil; print('ran'); import iniconfig; print('read')"
    secret = Path(psutil.__file__).parent.parent / "iniconfig"
    assert printed(tmp_path, code) == "ran\nread"
    hidden = printed(tmp_path, code, hidden=[secret]).splitlines()
    assert hidden[0] == "ran" and "read" not in hidden


def test_what_a_sweep_could_not_undo_is_refused(public):
    (public / "drop").mkdir()
    (public / "drop").chmod(0o1777)
    assert world_writable.find_places(str(public)) == [str(public / "drop")]
    (public / "notes").touch()
    (public / "notes").chmod(0o666)
    with pytest.raises(NoJail, match=r"any user can change .*notes"):
        world_writable.find_places(str(public))


@pytest.mark.parametrize(
    ("check", "seen"), [(checks.network, "reached a Unix socket"), (checks.privileges, "call bpf")]
)
def test_a_check_fails_without_the_filter(tmp_path, monkeypatch, check, seen):
    lax = (
        "import sys; from harness.jail.seccomp_jail import confine, seccomp; "
        "seccomp.REFUSALS = seccomp.NAMESPACES"
    )

    def as_root(module, *arguments):
        if module != "confine":
            return _as_root(module, *arguments)
        return [sys.executable, "-c", f"{lax}; confine.main(sys.argv[1])", *map(str, arguments)]

    monkeypatch.setattr("harness.jail.seccomp_jail.jail._as_root", as_root)
    assert seen in examine(check, Bench(tmp_path, BEST)).detail


def test_the_check_for_leftovers_fails_without_the_sweep(tmp_path, monkeypatch):

    def as_root(module, *arguments):
        if module == "reaper":
            arguments = (*arguments[:2], "[]", *arguments[3:])
        return _as_root(module, *arguments)

    monkeypatch.setattr("harness.jail.seccomp_jail.jail._as_root", as_root)
    assert "found /dev/shm/" in examine(checks.leftovers, Bench(tmp_path, BEST)).detail


def test_linked_inputs_give_no_write_and_change_no_mode(tmp_path):
    modes = {"private": 0o600, "plain": 0o644, "loose": 0o666}
    (tmp_path / "in").mkdir(0o700)
    for name, mode in modes.items():
        (tmp_path / "in" / name).touch()
        (tmp_path / "in" / name).chmod(mode)
    link_inputs(tmp_path / "in", tmp_path / "out")
    for folder, wanted in (("in", modes), ("out", dict.fromkeys(modes, 0o644))):
        found = {path.name: path.stat().st_mode & 0o777 for path in (tmp_path / folder).iterdir()}
        assert found == wanted


@pytest.mark.parametrize("opening", ["open(str(n), 'wb')", "tempfile.TemporaryFile()"])
def test_small_files_count_together_named_or_not(tmp_path, opening):
    code = f"""import tempfile, time
files = [{opening} for n in range(12)]
[file.write(bytes(1 << 20)) for file in files]
time.sleep(30)"""
    with Jail(kind=BEST, limits=Limits(disk_bytes=4 << 20), scratch=tmp_path) as jail:
        jail.start(["-c", code])
        assert jail.wait(60) == 137 and jail.breach().reason == "disk_limit"


EXAMINER = """
import json, pathlib, sys, time
from harness.jail.process import Jail, Limits
jail = Jail(kind=sys.argv[1], limits=Limits(), scratch=pathlib.Path(sys.argv[2]))
jail.start(["-c", '''import os, time
open(f"/dev/shm/note-{os.getuid()}", "w")
if os.fork() == 0:
    os.setsid()
    if os.fork():
        os._exit(0)
    print("up")
time.sleep(120)'''])
while not jail.log.tail().lines:
    time.sleep(0.02)
print(json.dumps([jail._seccomp.user, jail._process.pid]), flush=True)
time.sleep(120)
"""


@pytest.mark.parametrize("reaper_too", [False, True])
def test_nothing_outlives_a_killed_examiner(tmp_path, reaper_too):
    command = [sys.executable, "-c", EXAMINER, BEST, tmp_path]
    with in_container(lambda: subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE)) as ours:
        user, pid = json.loads(ours.stdout.readline())
        reaper, processes = psutil.Process(pid), _processes(user)
        left = [f"/dev/shm/note-{user}", f"/var/tmp/prism-jail-{user}"]
        assert len(processes) == 2 and all(map(os.path.exists, left))
        if reaper_too:
            reaper.kill()
        ours.kill()
    while _is_alive(reaper):
        time.sleep(0.02)
    if reaper_too:  # then the next jail clears up before it starts
        assert printed(tmp_path, "print('ran')") == "ran"
    assert not any(map(_is_alive, processes)) and not any(map(os.path.exists, left))


def test_bubblewrap_starts_on_a_pod_that_allows_namespaces(tmp_path):
    plain = ["setpriv", "--reuid=65534", "bwrap", "--unshare-all", "--dev-bind", "/", "/"]
    refused = on_pod(
        lambda: subprocess.run([*plain, "--proc", "/proc", "true"], capture_output=True),
        namespaces=True,
    )
    assert b"Can't mount proc" in refused.stderr
    done = on_pod(choose, tmp_path, namespaces=True)
    assert (done.stdout, done.stderr) == ("bubblewrap\n", "")


def test_a_pod_whose_jail_could_have_no_loopback_is_refused_and_told_why(tmp_path):
    def under_another_listener():
        [listener] = seccomp.refuse([seccomp.Refusal("acct", None)])
        try:
            return choose(tmp_path)
        finally:
            os.close(listener)

    done = on_pod(under_another_listener)
    assert done.returncode == 1 and "could have no loopback" in done.stderr


PROBES = """
import ctypes, errno, os, socket
def error(attempt, *arguments):
    try:
        attempt(*arguments)
    except OSError as refusal:
        return errno.errorcode[refusal.errno]
own = socket.create_server(("127.0.0.2", {port}))
os.symlink({path!r}, "link")
libc, number = ctypes.CDLL(None, use_errno=True), {seccomp}
print(
    error(socket.socket().connect, ("127.0.0.1", {port})),
    error(socket.socket(socket.AF_UNIX).connect, "link"),
    error(socket.socket, socket.AF_INET6),
    libc.connect(own.fileno(), ctypes.c_void_p(-1), 16) and errno.errorcode[ctypes.get_errno()],
    libc.syscall(number, 1, 8, None) and errno.errorcode[ctypes.get_errno()],
    own.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16),
)
"""


def test_the_broker_is_not_led_to_a_listener_of_the_hosts(tmp_path, public):
    """By a listener of its own on the same port, a link, IPv6, or a filter of its own."""
    path = str(public / "socket")
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(path, family=socket.AF_UNIX) as unix,
    ):
        Path(path).chmod(0o666)
        given = {"port": tcp.getsockname()[1], "seccomp": seccomp.number_of("seccomp")}
        seen = printed(tmp_path, PROBES.format(path=path, **given))
        assert seen == r"ECONNREFUSED ECONNREFUSED EAFNOSUPPORT EINVAL EPERM b'lo\x00'"
        assert select.select([tcp, unix], [], [], 0)[0] == []
