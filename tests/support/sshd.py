"""A real OpenSSH server on loopback, which logs in as whoever runs the tests."""

import contextlib
import functools
import getpass
import os
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from prism_resources.compute.ssh import Address, new_private_key, public_key
from tests.fakes.container import on_pod

CONFIG = """ListenAddress 127.0.0.1:{port}
HostKey {folder}/host.key
AuthorizedKeysFile {folder}/authorized_keys
PidFile none
UsePAM no
StrictModes no
PasswordAuthentication no
KbdInteractiveAuthentication no
PermitUserRC no
MaxStartups 200
SetEnv TEST_SSHD={tag} HOME={folder}
"""
NO_CHECKOUT = """import sys
sys.meta_path[:] = [each for each in sys.meta_path if "editable" not in each.__module__]
sys.path[:] = [each for each in sys.path if each != {root!r}]
"""


def pod_python(folder, *, cases="", python=sys.executable):
    """A Python that cannot import this checkout. `cases` are arms of a shell `case "$*"`."""
    site = folder / "pod-site"
    site.mkdir(exist_ok=True)
    (site / "sitecustomize.py").write_text(NO_CHECKOUT.format(root=str(Path(__file__).parents[2])))
    (site / "python").write_text(
        f'#!/bin/sh\ncase "$*" in\n{cases}\nesac\n'
        f'PYTHONPATH=${{PYTHONPATH:+$PYTHONPATH:}}{site} exec {python} "$@"\n'
    )
    (site / "python").chmod(0o755)
    return str(site / "python")


def write_key(path):
    path.touch(mode=0o600)
    path.write_text(new_private_key())
    return path


class Sshd:
    """Listens once it is made. `config` is further lines for sshd.

    With `is_pod`, it and its sessions are on the container-like host.
    """

    def __init__(self, folder, authorized_key, *, port=None, config="", is_pod=False):
        self.folder = Path(folder).resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.user, self.port = getpass.getuser(), port or _free_port()
        self.address = Address(self.user, "127.0.0.1", self.port)
        self.target = str(self.address)
        self._tag = secrets.token_hex(8)
        if not (self.folder / "host.key").exists():
            write_key(self.folder / "host.key")
        self.host_key = public_key(self.folder / "host.key")
        (self.folder / "authorized_keys").write_text(f"{authorized_key}\n")
        own = CONFIG.format(port=self.port, folder=self.folder, tag=self._tag)
        (self.folder / "sshd_config").write_text(f"{config}\n{own}")
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        log = self.folder / "sshd.log"
        with log.open("w") as file:
            command = ["/usr/sbin/sshd", "-D", "-e", "-f", self.folder / "sshd_config"]
            start = functools.partial(subprocess.Popen, stdin=subprocess.PIPE, stderr=file)
            self._server = on_pod(start, command, home=self.folder) if is_pod else start(command)
            self._server.stdin.close()
        while "Server listening" not in log.read_text():
            assert self._server.poll() is None, log.read_text()
            time.sleep(0.01)

    def links(self):
        """The server's processes for open connections."""
        if self._server.poll() is not None:
            return []
        found = []
        for process in psutil.Process(self._server.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if process.name().startswith("sshd") and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def drop_links(self):
        """Cut every open connection. What they started lives on."""
        _kill(self.links())

    def stop(self, *, kill_sessions=True):
        """With `kill_sessions` the machine is dead; without, it is only out of reach."""
        links = self.links()
        self._server.kill()
        self._server.wait()
        _kill(links)
        while kill_sessions and (started := self._started()):
            _kill(started)
            time.sleep(0.01)

    def _started(self):
        """What this server's sessions started, known by its tag, and their descendants."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("TEST_SSHD") == self._tag:
                    found += [process, *process.children(recursive=True)]
        return found


def _kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def sshd(tmp_path):
    """With `settings` for a platform that uses it. Ask for it before `make_platform`."""
    key_file = write_key(tmp_path / "client.key")
    server = Sshd(tmp_path / "sshd", public_key(key_file))
    server.settings = {
        "ssh_target": server.target,
        "ssh_key_file": key_file,
        "pod_python": sys.executable,
        "pod_root": str(tmp_path / "box"),
    }
    yield server
    server.stop()
