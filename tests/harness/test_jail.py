"""Each test has a small program try something in a real jail, and unjailed to show that it can."""

import socket
import sys
from pathlib import Path

import psutil
import pytest

import harness
from harness.jail.process import Jail, _is_alive
from harness.protocol.order import Limits

pytestmark = pytest.mark.slow


@pytest.fixture
def succeeds(tmp_path):
    def attempt(code, kind="bubblewrap", **options):
        with Jail(kind=kind, limits=Limits(), scratch=tmp_path / "jails", **options) as jail:
            jail.start(["-c", f"print('tried')\n{code}"])
            status = jail.wait(60)
            assert jail.log.text().startswith("tried"), jail.log.text()
        return status == 0

    return attempt


def test_a_listener_on_the_hosts_loopback_is_out_of_reach(succeeds):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = f"import socket; socket.create_connection({listener.getsockname()!r})"
        assert succeeds(code, "none")
        assert not succeeds(code)


def test_a_file_of_the_host_is_out_of_sight(succeeds, tmp_path):
    (tmp_path / "key.json").write_text("{}")
    code = f"open({str(tmp_path / 'key.json')!r})"
    assert succeeds(code, "none")
    assert not succeeds(code)


@pytest.mark.parametrize("package", ["pytest", "pytest/__init__.py"])
def test_a_secret_inside_this_python_can_be_hidden(succeeds, package):
    secret = Path(pytest.__file__).parent.parent / package
    assert succeeds(f"assert open({pytest.__file__!r}).read()")
    assert not succeeds(f"assert open({pytest.__file__!r}).read()", hidden=[secret])


def test_the_environment_is_not_inherited(succeeds, monkeypatch):
    monkeypatch.setenv("A_PLANTED_SECRET", "1")
    assert succeeds("import os; assert 'A_PLANTED_SECRET' not in os.environ")


def test_only_the_work_folder_and_the_temporary_ones_are_writable(succeeds):
    assert succeeds("[open(folder + '/x', 'w') for folder in ('.', '/tmp', '/dev/shm')]")
    for folder in ("", "/dev", "/etc", sys.prefix, f"/opt/prism/{harness.__name__}"):
        assert not succeeds(f"open({folder + '/x'!r}, 'w')"), folder


def test_a_log_keeps_its_end_and_marks_every_line(tmp_path):
    with Jail(kind="bubblewrap", limits=Limits(log_bytes=200), scratch=tmp_path) as jail:
        jail.start(["-c", "print('x\\n' * 100_000 + 'EVAL_OK')"])
        jail.wait(60)
        jail.log.append_to(tmp_path / "log")
    lines = (tmp_path / "log").read_text().splitlines()
    assert lines[-1] == "miner| EVAL_OK"
    assert all(line.startswith("miner| ") for line in lines)
    assert (tmp_path / "log").stat().st_size < 300


def test_a_secret_stays_hidden_when_a_folder_around_this_python_is_hidden_too(succeeds):
    hidden = [Path(sys.prefix).parent, Path(pytest.__file__)]
    assert not succeeds(f"assert open({pytest.__file__!r}).read()", hidden=hidden)


def test_a_jail_that_was_ended_for_a_limit_is_gone_once_stopped(tmp_path):
    code = "import os\nos.fork()\nballast = b'x' * (200 << 20)\nwhile True: pass"
    with Jail(kind="bubblewrap", limits=Limits(cpu_seconds=2), scratch=tmp_path) as jail:
        jail.start(["-c", code])
        assert jail.wait(0.5) is None
        processes = psutil.Process(jail._process.pid).children(recursive=True)
        jail.wait(60)
        jail.stop()
        assert not list(filter(_is_alive, processes))
        assert (len(processes) > 1, jail.breach().reason) == (True, "cpu_limit")
