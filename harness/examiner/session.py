"""Starts the runner in a fresh jail, and exchanges frames with it under each stage's deadline."""

import contextlib
import socket
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from harness.jail.bubblewrap import NoJail, gpu_environment
from harness.jail.process import Jail
from harness.jail.seccomp_jail.jail import SECCOMP_JAILS, close_to_others
from harness.protocol import claims
from harness.protocol.frames import Channel, FrameTooLarge
from harness.protocol.layout import RunFolder
from harness.protocol.message import Message
from harness.protocol.order import Host, Order, Phase, Submitted
from harness.protocol.report import Execution, Probe, RunFailed, Stage

START_TIMEOUT_S = 180
Expected = TypeVar("Expected", bound=Message)


class Session:
    """One conversation with a jail. Whatever goes wrong raises RunFailed at the current stage."""

    def __init__(self, jail: Jail, channel: Channel, paths: Mapping[str, str]) -> None:
        self.paths = paths
        """Where the jail sees what was shared with it, by name."""
        self.jail = jail
        self._channel = channel
        self._stage: Stage = "jail"
        self._allowed_s = self._limit_s = 0.0
        self._started = time.monotonic()
        self._canary = ""

    def require_gpu(self, order: Order, gpu_type: str) -> None:
        """Fail this stage if the jail sees no GPU. The host's GPUs are already known to work."""
        if order.gpus and not gpu_type:
            message = "torch sees no GPU here; do its dependencies bring a CPU build of torch?"
            raise self.failure("no_gpu", message)

    def greet(self, probe: Probe, *, jailed: bool) -> None:
        self.send("hello", {"probe": probe.model_dump(), "jailed": jailed, "paths": self.paths})

    def wait_until_ready(self) -> None:
        """Start the jail's clock, which does not run while it stands by."""
        self._started = time.monotonic()
        self.enter("jail", START_TIMEOUT_S)
        self._canary = self.expect(claims.Ready)[0].canary

    def enter(self, stage: Stage, allowed_s: float | None = None) -> None:
        """Begin a stage. Without `allowed_s` it shares the time of the stage before."""
        self._stage = stage
        if allowed_s is not None:
            self._allowed_s = allowed_s
            self._channel.deadline = time.monotonic() + allowed_s
            self._limit_s = self._channel.deadline - self._started

    def extend(self, seconds: float) -> None:
        """Move the stage's deadline later by time that the examiner took."""
        assert self._channel.deadline is not None
        self._channel.deadline += seconds
        self._limit_s += seconds

    def send(self, kind: str, fields: Mapping[str, object] = {}, payload: bytes = b"") -> None:
        with self._translating_errors():
            self._channel.send({"kind": kind, **fields}, payload)

    def expect(self, *kinds: type[Expected]) -> tuple[Expected, bytearray]:
        with self._translating_errors():
            header, payload = self._channel.receive()
            claim = claims.CLAIM.validate_json(header)
        if isinstance(claim, claims.Crashed):
            raise self._ending("crashed", claim.error)
        if not isinstance(claim, kinds):
            raise self.failure("protocol", f"the jail sent `{claim.kind}` out of turn")
        return claim, payload

    def chunks(self, size: int) -> Iterator[bytearray]:
        """Yield exactly the `size` bytes that the jail has announced."""
        while size:
            _, chunk = self.expect(claims.Chunk)
            if not 0 < len(chunk) <= size:
                raise self.failure("protocol", "the jail sent other bytes than it announced")
            size -= len(chunk)
            yield chunk

    def failure(self, reason: str, message: str) -> RunFailed:
        return RunFailed(self._stage, reason, message)

    def finish(self, *, metered_tokens: int) -> Execution:
        """Stop the jail, and return the proof of its execution."""
        wall_s = time.monotonic() - self._started
        self.jail.stop()
        return Execution(
            canary=self._canary,
            traces=self.jail.traces,
            metered_tokens=metered_tokens,
            wall_s=wall_s,
            limit_s=self._limit_s,
            survivors=self.jail.survivors,
            memory_guard=self.jail.memory_guard,
            jail=self.jail.kind,
        )

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            message = f"stage `{self._stage}` took longer than its {self._allowed_s:.0f} s"
            raise self.failure("timeout", message) from None
        except EOFError:
            status = self.jail.wait(2)
            raise self._ending("crashed", f"the jail ended with exit status {status}") from None
        except FrameTooLarge as error:
            raise self.failure("protocol", str(error)) from None
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            message = f"the jail sent a malformed frame: {place}: {first['msg']}"
            raise self.failure("protocol", message[:500]) from None

    def _ending(self, reason: str, message: str) -> RunFailed:
        if breach := self.jail.breach():
            return self.failure(breach.reason, breach.message)
        if self._stage == "jail":  # no miner code has run, so the log is ours
            self.jail.stop()
            cause = self.jail.log.text()[-1000:].strip() if self.jail.log else ""
            return self.failure("no_jail", f"the jail did not start: {cause or message}")
        return self.failure(reason, message)


Starting = contextlib.AbstractContextManager[Session]


def ahead(stack: contextlib.ExitStack, order: Order, starting: Starting) -> Starting:
    """Start a jail now, so that it imports torch while another works. `stack` ends it if unused.

    It is a jail like any other, and runs no miner code until it is used. Only bubblewrap's jails
    are started early: on a pod, where the seccomp jail is used, the seconds do not matter.
    """
    if order.jail != "bubblewrap":
        return starting
    own = stack.enter_context(contextlib.ExitStack())
    session = own.enter_context(starting)

    @contextlib.contextmanager
    def use() -> Iterator[Session]:
        with own:
            yield session

    return use()


@contextlib.contextmanager
def start_session(
    folder: RunFolder,
    order: Order,
    phase: Phase,
    shared: Mapping[str, Path],
    *,
    module: str = "harness.runner",
    keeps_log: bool = True,
) -> Iterator[Session]:
    """Start `module` in a jail that can read the tree, its dependencies and `shared`.

    Call `wait_until_ready` on the session before anything else.
    """
    shared = {"tree": folder.tree, **shared}
    if folder.dependencies.exists():
        shared["dependencies"] = folder.dependencies
    hidden = [folder.root, *Host.read(folder.host).hidden]
    if isinstance(order.subject, Submitted):
        hidden.append(folder.root / order.subject.corpus.path)
    if order.jail in SECCOMP_JAILS:
        close_to_others(folder.root)
    ours, theirs = socket.socketpair()
    with ours, theirs, contextlib.ExitStack() as stack:
        try:
            jail = Jail(kind=order.jail, limits=order.limits, scratch=folder.scratch, hidden=hidden)
            stack.enter_context(jail)
            paths = {name: str(jail.share(at, Path("/prism", name))) for name, at in shared.items()}
            jail.start(
                ["-m", module, str(theirs.fileno())],
                environment=_environment(order),
                pass_fds=[theirs.fileno()],
                probe=order.probes[phase],
                gpus=True,
            )
        except NoJail as error:
            raise RunFailed("jail", "no_jail", str(error)) from None
        theirs.close()
        try:
            session = Session(jail, Channel(ours), paths)
            session.greet(order.probes[phase], jailed=order.jail != "none")
            yield session
        finally:
            jail.stop()
            if jail.log and keeps_log:
                jail.log.append_to(folder.log(phase))


def _environment(order: Order) -> dict[str, str]:
    environment = {
        "HF_HUB_OFFLINE": "1",
        "WANDB_MODE": "disabled",  # or it would ask for a key, and then for a network
        "PYTHONHASHSEED": "0",
        "TOKENIZERS_PARALLELISM": "false",
        # OpenMP's default is to spin for long, which is ruinous when the cores are shared.
        "GOMP_SPINCOUNT": "10000",
        # Or each large tensor is mapped, faulted in and unmapped: a quarter of a small run's time.
        "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
        "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
        "THP_MEM_ALLOC_ENABLE": "1",
        **gpu_environment(),
    }
    if order.threads is not None:
        environment["OMP_NUM_THREADS"] = str(order.threads)
    return environment
