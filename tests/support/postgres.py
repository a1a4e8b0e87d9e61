"""A real PostgreSQL server on loopback, and a fresh database on it for each test."""

import contextlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import pytest


def _programs():
    """Debian keeps the server's programs off PATH."""
    on_path = shutil.which("initdb")
    found = [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].resolve().parent if found else None


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Postgres:
    """Use as a context manager. `url` has no database name."""

    def __enter__(self):
        # The server refuses root, and no other user can enter pytest's own folders.
        self._user = "nobody" if os.geteuid() == 0 else None
        self._folder = Path(tempfile.mkdtemp(prefix="prism-postgres-"))
        password, self._port = secrets.token_hex(16), _free_port()
        self.url = f"postgresql://prism:{password}@127.0.0.1:{self._port}"
        (self._folder / "password").write_text(password)
        if self._user:
            shutil.chown(self._folder, self._user)
            shutil.chown(self._folder / "password", self._user)
        options = ("-Uprism", "-Apassword", "--pwfile=password", "-EUTF8", "--no-locale", "-N")
        self._run("initdb", *options).wait()
        self.start()
        return self

    def __exit__(self, *_):
        self._server.send_signal(signal.SIGQUIT)
        self._server.wait()
        shutil.rmtree(self._folder)

    def start(self):
        options = ("-h127.0.0.1", f"-p{self._port}", "-k", "", "-cfsync=off")
        self._server = self._run("postgres", *options)
        ready = [_programs() / "pg_isready", "-q", "-h127.0.0.1", f"-p{self._port}"]
        while subprocess.run(ready).returncode:
            assert self._server.poll() is None, (self._folder / "log").read_text()
            time.sleep(0.05)

    def kill(self):
        """`kill -9` of the server and all its processes. `start` then recovers the data."""
        server = psutil.Process(self._server.pid)
        server.suspend()
        processes = [*server.children(recursive=True), server]
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._server.wait()
        psutil.wait_procs(processes, timeout=2)

    def _run(self, program, *arguments):
        command = [_programs() / program, "-D", "data", *arguments]
        with (self._folder / "log").open("a") as log:
            return subprocess.Popen(
                command, cwd=self._folder, user=self._user, stdout=log, stderr=log
            )


@pytest.fixture(scope="session")
def postgres_server():
    """The server's URL, without a database name."""
    from tests.conftest import skip_outside_ci  # which imports this module

    if _programs() is None:
        skip_outside_ci("needs the PostgreSQL server; install the package postgresql")
    with Postgres() as server:
        yield server.url


@pytest.fixture
def postgres_url(postgres_server):
    import psycopg2

    name = f"test_{secrets.token_hex(8)}"
    with contextlib.closing(psycopg2.connect(f"{postgres_server}/postgres")) as connection:
        connection.autocommit = True
        connection.cursor().execute(f"CREATE DATABASE {name}")
    return f"{postgres_server}/{name}"


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def database_url(request, tmp_path):
    """Runs a test once on each kind of database."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'store.sqlite'}"
    return request.getfixturevalue("postgres_url")
