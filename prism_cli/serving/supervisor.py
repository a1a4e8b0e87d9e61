"""Runs `prism up`: the API, and Dagster's code server, daemon and UI.

The four processes start and stop together, and a process that ends is started again.
"""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from prism_assets.runtime.instance import CODE, Instance
from prism_cli.loading import check_before_serving
from prism_cli.output import errors
from prism_cli.serving.http import listen
from prism_core.errors import OperatorFault, PrismError
from prism_resources.logs import rotate
from prism_resources.platform import Platform
from prism_resources.settings import Settings, load_settings, variable_name

STOP_GRACE_S = 10
FIRST_PAUSE_S, LONGEST_PAUSE_S = 1, 30
LOOPBACK = "127.0.0.1"
POLL_PERIOD_S = 0.2
LOGGED, JSON_LOGS = "prism_assets.runtime.logged", ("--log-format", "json")
Address = tuple[str, int] | Path


class Child:
    """Starts a process as the leader of a new process group. The daemon's group holds the runs."""

    def __init__(
        self, name: str, module: Sequence[str], environment: Mapping[str, str], logs: Path
    ) -> None:
        self.name, self._module, self._environment = name, module, environment
        self.log = logs / f"{name}.log"
        self._pause_s, self._started_at = FIRST_PAUSE_S, 0.0
        self._restart_at: float | None = None
        self._start()

    def ending(self) -> str | None:
        if (status := self._process.poll()) is None:
            return None
        return f"the {self.name} process ended with status {status}; see {self.log}"

    def revive(self) -> str | None:
        """Polls the process. Returns a message once when it has ended, and restarts it later."""
        if self._restart_at is not None:
            if time.monotonic() >= self._restart_at:
                self._start()
            return None
        if (ending := self.ending()) is None:
            return None
        self.finish()
        has_lasted = time.monotonic() - self._started_at > LONGEST_PAUSE_S
        self._pause_s = FIRST_PAUSE_S if has_lasted else min(2 * self._pause_s, LONGEST_PAUSE_S)
        self._restart_at = time.monotonic() + self._pause_s
        return f"{ending}. It starts again in {self._pause_s} s."

    def interrupt(self) -> None:
        self._process.send_signal(signal.SIGINT)

    def finish(self) -> None:
        if self._restart_at is not None:  # its group is gone, and the id may be another's by now
            return
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(STOP_GRACE_S)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _start(self) -> None:
        self.log.parent.mkdir(exist_ok=True)
        # If `prism up` is killed outright, its children are still told to stop.
        tether = ["setpriv", "--pdeathsig", "INT"] if shutil.which("setpriv") else []
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                [*tether, sys.executable, "-P", "-m", *self._module],
                cwd=self.log.parent,  # Dagster imports from its folder, and reads a `.env` in it
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._started_at = time.monotonic()
        self._restart_at = None


def supervise(*, host: str, port: int, ui_port: int) -> None:
    platform = Platform(load_settings())
    with Instance(platform) as instance, contextlib.ExitStack() as stack:
        with listen(host, port), listen(LOOPBACK, ui_port):
            pass  # a taken port shows here in one line, and not in a child's log
        check_before_serving(platform)
        stop = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: stop.set())

        # The code server and the UI take commands without a login, so the code server listens in
        # a private folder, and the UI only on the loopback address.
        code = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="prism-")), "code")
        shared = ("--workspace", str(instance.write_workspace(code)), *JSON_LOGS)
        commands = {
            "api": ["prism_cli", "api", "--host", host, "--port", str(port)],
            "code": [LOGGED, "dagster", "api", "grpc", *CODE, "--socket", str(code), *JSON_LOGS],
            "daemon": [LOGGED, "dagster._daemon", "run", *shared],
            "ui": [LOGGED, "dagster_webserver", *shared, "-h", LOOPBACK, "-p", str(ui_port)],
        }
        # With an arena for each thread, glibc keeps much of the memory that Dagster's threads free.
        environment = {"MALLOC_ARENA_MAX": "2", **os.environ, **_path_variables(platform.settings)}
        environment["DAGSTER_HOME"] = str(instance.home)
        children: list[Child] = []
        stack.callback(_stop, children)

        errors.print(
            f"Starting the {platform.settings.profile} profile. Logs: {platform.home.logs}",
            soft_wrap=True,
        )
        for name, arguments in commands.items():
            if name == "daemon" and not _wait_for(code, children, stop):
                return
            children.append(Child(name, arguments, environment, platform.home.logs))
        for name, address in (("API", (host, port)), ("Dagster UI", (LOOPBACK, ui_port))):
            if _wait_for(address, children, stop):
                errors.print("{}: http://{}:{}".format(name, *address))
        while not stop.wait(POLL_PERIOD_S):
            for child in children:
                rotate(child.log)
                if news := child.revive():
                    errors.print(news, soft_wrap=True)
                    if child.name == "daemon":
                        with contextlib.suppress(OperatorFault):  # else run monitoring ends them
                            instance.cancel_runs_under_way()
        errors.print("Stopping. A run on a pod carries on, and is picked up at the next start.")


def _path_variables(settings: Settings) -> dict[str, str]:
    """Returns the path settings, resolved, because the children run in another folder."""
    return {variable_name(name): str(path) for name, path in settings if isinstance(path, Path)}


def _wait_for(address: Address, children: Sequence[Child], stop: threading.Event) -> bool:
    """Waits until `address` answers, and returns False if told to stop first.

    A child that ends this early would only end again, so that is raised as an error.
    """
    while not _is_listening(address):
        for child in children:
            if ending := child.ending():
                raise PrismError(ending)
        if stop.wait(POLL_PERIOD_S):
            return False
    return True


def _is_listening(address: Address) -> bool:
    if isinstance(address, Path):
        return address.exists()
    with contextlib.suppress(OSError), socket.create_connection(address, timeout=1):
        return True
    return False


def _stop(children: Sequence[Child]) -> None:
    for child in children:
        child.interrupt()
    for child in children:
        child.finish()
