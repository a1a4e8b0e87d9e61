"""`prism up`: three processes that start together and stop together."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from prism_assets.instance import Instance
from prism_cli.http import listen
from prism_cli.output import errors
from prism_core.errors import PrismError
from prism_resources.platform import Platform
from prism_resources.settings import load_settings, variable_name
from prism_services.rules import check_rules

LOOPBACK = "127.0.0.1"
STOP_GRACE_S = 10


@dataclass(frozen=True)
class Child:
    name: str
    process: subprocess.Popen[bytes]
    log: Path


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

        workspace = ("--workspace", str(instance.write_workspace()))
        # The UI takes commands without a login, so it never leaves the loopback address.
        commands = {
            "api": ["prism_cli", "api", "--host", host, "--port", str(port)],
            "ui": ["dagster_webserver", *workspace, "--host", LOOPBACK, "--port", str(ui_port)],
            "daemon": ["dagster._daemon", "run", *workspace],
        }
        environment = {**os.environ, **_absolute_paths(platform)}
        environment["DAGSTER_HOME"] = str(instance.home)
        children: list[Child] = []
        stack.callback(_stop, children)
        for name, arguments in commands.items():
            children.append(_start(name, arguments, environment, platform.home / "logs"))

        errors.print(
            f"Starting the {platform.settings.profile} profile. Logs: {platform.home}/logs",
            soft_wrap=True,
        )
        starting = {"API": (host, port), "Dagster UI": (LOOPBACK, ui_port)}
        while not stop.wait(0.5):
            _check_alive(children)
            for name in [name for name, address in starting.items() if _answers(address)]:
                errors.print("{}: http://{}:{}".format(name, *starting.pop(name)))
        errors.print("Stopping. A run on a pod carries on, and is picked up at the next start.")


def _absolute_paths(platform: Platform) -> dict[str, str]:
    """The settings that name a path, as they must be given to a process in another folder."""
    paths = {name: value for name, value in platform.settings if isinstance(value, Path)}
    paths["home"] = platform.home
    return {variable_name(name): str(path.absolute()) for name, path in paths.items()}


def _start(name: str, module: Sequence[str], environment: Mapping[str, str], logs: Path) -> Child:
    logs.mkdir(exist_ok=True)
    # If this process is killed outright, its children are still told to stop.
    tether = ["setpriv", "--pdeathsig", "INT"] if shutil.which("setpriv") else []
    with (logs / f"{name}.log").open("ab") as log:
        process = subprocess.Popen(
            [*tether, sys.executable, "-P", "-m", *module],
            cwd=logs,  # Dagster imports from its folder, and takes settings from a `.env` in it
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    return Child(name, process, Path(log.name))


def _check_alive(children: Sequence[Child]) -> None:
    for child in children:
        if (status := child.process.poll()) is not None:
            raise PrismError(f"the {child.name} ended with status {status}; see {child.log}")


def _answers(address: tuple[str, int]) -> bool:
    with contextlib.suppress(OSError), socket.create_connection(address, timeout=1):
        return True
    return False


def _stop(children: Sequence[Child]) -> None:
    """Each child leads a process group, which holds its code server and its runs too."""
    for child in children:
        child.process.send_signal(signal.SIGINT)
    for child in children:
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.process.wait(STOP_GRACE_S)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.process.pid, signal.SIGKILL)
        child.process.wait()
