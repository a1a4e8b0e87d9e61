"""`prism up`: four processes that start and stop together. One that ends is started again."""

import contextlib
import os
import signal
import socket
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

from prism_assets.instance import CODE, Instance
from prism_cli.child import Child
from prism_cli.http import listen
from prism_cli.output import errors
from prism_core.errors import OperatorFault, PrismError
from prism_resources.platform import Platform
from prism_resources.settings import Settings, load_settings, variable_name
from prism_services.rules import check_rules

LOOPBACK = "127.0.0.1"
LOOK_PERIOD_S = 0.2
LOGGED, JSON_LOGS = "prism_assets.logged", ("--log-format", "json")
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
            f"Starting the {platform.settings.profile} profile. Logs: {platform.home}/logs",
            soft_wrap=True,
        )
        for name, arguments in commands.items():
            if name == "daemon" and not _await(code, children, stop):
                return
            children.append(Child(name, arguments, environment, platform.home / "logs"))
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
