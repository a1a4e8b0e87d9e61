"""One of the processes of `prism up`, with all that it starts.

`prism up`: four processes that start and stop together. One that ends is started again.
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
from prism_cli.output import errors
from prism_cli.serving.http import listen
from prism_core.errors import OperatorFault, PrismError
from prism_resources.platform import Platform
from prism_resources.settings import Settings, load_settings, variable_name
from prism_services.foundations.rules import check_rules

STOP_GRACE_S = 10
FIRST_PAUSE_S, LONGEST_PAUSE_S = 1, 30


class Child:
    """Starts when it is made. It leads a process group, which for the daemon holds the runs."""

    def __init__(
        self, name: str, module: Sequence[str], environment: Mapping[str, str], logs: Path
    ) -> None:
        self.name, self._module, self._environment = name, module, environment
        self._log = logs / f"{name}.log"
        self._pause_s, self._started_at = FIRST_PAUSE_S, 0.0
        self._restart_at: float | None = None
        self._start()

    def ending(self) -> str | None:
        if (status := self._process.poll()) is None:
            return None
        return f"the {self.name} process ended with status {status}; see {self._log}"

    def revive(self) -> str | None:
        """Call it now and then. It says so once when the process has ended, and later starts it."""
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
        self._log.parent.mkdir(exist_ok=True)
        # If `prism up` is killed outright, its children are still told to stop.
        tether = ["setpriv", "--pdeathsig", "INT"] if shutil.which("setpriv") else []
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [*tether, sys.executable, "-P", "-m", *self._module],
                cwd=self._log.parent,  # Dagster imports from its folder, and reads a `.env` in it
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._started_at = time.monotonic()
        self._restart_at = None


LOOPBACK = "127.0.0.1"
LOOK_PERIOD_S = 0.2
LOGGED, JSON_LOGS = "prism_assets.runtime.logged", ("--log-format", "json")
Address = tuple[str, int] | Path


def supervise(*, host: str, port: int, ui_port: int) -> None:
    platform = Platform(load_settings())
    with Instance(platform) as instance, contextlib.ExitStack() as stack:
        with listen(host, port), listen(LOOPBACK, ui_port):
            pass  # a taken port shows here in one line, and not in a child's log
        platform.check()
        with platform.store.read() as tx:
            check_rules(platform, tx)
        stop = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: stop.set())

        # The code server and the UI take commands without a login, so one listens in a private
        # folder, and the other never leaves the loopback address.
        code = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="prism-")), "code")
        shared = ("--workspace", str(instance.write_workspace(code)), *JSON_LOGS)
        commands = {
            "api": ["prism_cli", "api", "--host", host, "--port", str(port)],
            "code": [LOGGED, "dagster", "api", "grpc", *CODE, "--socket", str(code), *JSON_LOGS],
            "daemon": [LOGGED, "dagster._daemon", "run", *shared],
            "ui": [LOGGED, "dagster_webserver", *shared, "-h", LOOPBACK, "-p", str(ui_port)],
        }
        environment = {**os.environ, **_paths(platform.settings)}
        environment["DAGSTER_HOME"] = str(instance.home)
        children: list[Child] = []
        stack.callback(_stop, children)

        errors.print(
            f"Starting the {platform.settings.profile} profile. Logs: {platform.home.logs}",
            soft_wrap=True,
        )
        for name, arguments in commands.items():
            if name == "daemon" and not _await(code, children, stop):
                return
            children.append(Child(name, arguments, environment, platform.home.logs))
        for name, address in (("API", (host, port)), ("Dagster UI", (LOOPBACK, ui_port))):
            if _await(address, children, stop):
                errors.print("{}: http://{}:{}".format(name, *address))
        while not stop.wait(LOOK_PERIOD_S):
            for child in children:
                if news := child.revive():
                    errors.print(news, soft_wrap=True)
                    if child.name == "daemon":
                        with contextlib.suppress(OperatorFault):  # run monitoring will, then
                            instance.cancel_runs_under_way()
        errors.print("Stopping. A run on a pod carries on, and is picked up at the next start.")


def _paths(settings: Settings) -> dict[str, str]:
    """As they were resolved, since the children run in another folder."""
    return {variable_name(name): str(path) for name, path in settings if isinstance(path, Path)}


def _await(address: Address, children: Sequence[Child], stop: threading.Event) -> bool:
    """False if told to stop first. A child that ends this early would only end again."""
    while not _answers(address):
        for child in children:
            if ending := child.ending():
                raise PrismError(ending)
        if stop.wait(LOOK_PERIOD_S):
            return False
    return True


def _answers(address: Address) -> bool:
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
