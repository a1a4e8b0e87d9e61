"""Runs a program of `attempts.py` in a fresh jail, and collects what it achieved."""

import contextlib
import json
import socket
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.doctor import attempts
from harness.jail.bubblewrap import gpu_environment
from harness.jail.process import Jail
from harness.jail.seccomp_jail.jail import SECCOMP_JAILS
from harness.protocol.order import Limits
from harness.protocol.report import JailKind, Probe

TIMEOUT_S = 180
CREDENTIALS = struct.Struct("iII")
Attempt = Callable[..., Iterator[str]]


class Unproven(Exception):
    """A property of the jail does not hold, or could not be tried."""


@dataclass(frozen=True)
class Trial:
    jail: Jail
    link: socket.socket
    answer: list[str] | None
    """What the program achieved, or None if it ended or hung before it answered."""
    user: int | None
    """The real user that answered, as the kernel names it outside the jail."""

    def answered(self) -> list[str]:
        if self.answer is None:
            last_line = self.final_log().strip().rpartition("\n")[2]
            raise Unproven(last_line[-300:] or "the program gave no answer")
        return self.answer

    def require_blocked(self) -> None:
        if feats := self.answered():
            raise Unproven(f"the program {'; '.join(feats)}")

    def require_breach(self, reason: str) -> None:
        breach = self.jail.breach()
        if self.answer or breach is None:
            self.require_blocked()
        if breach is None or breach.reason != reason:
            raise Unproven(f"the program was stopped, but not as `{reason}`")

    def final_log(self) -> str:
        self.jail.stop()
        return self.jail.log.text() if self.jail.log else ""


@dataclass(frozen=True)
class Bench:
    scratch: Path
    kind: JailKind = "bubblewrap"
    use_cgroup: bool = True
    hidden: tuple[Path, ...] = ()
    gpus: int = 0
    """How many GPUs must work."""

    @property
    def is_seccomp(self) -> bool:
        return self.kind in SECCOMP_JAILS

    def run(self, attempt: Attempt, *arguments: object) -> list[str]:
        """Run an attempt to its end, and return what it achieved."""
        with self.trying(attempt, *arguments) as trial:
            return trial.answered()

    def require_blocked(self, attempt: Attempt, *arguments: object) -> None:
        with self.trying(attempt, *arguments) as trial:
            trial.require_blocked()

    @contextlib.contextmanager
    def trying(
        self,
        attempt: Attempt,
        *arguments: object,
        limits: Limits | None = None,
        probe: Probe | None = None,
    ) -> Iterator[Trial]:
        jail = Jail(
            kind=self.kind,
            limits=limits or Limits(),
            scratch=self.scratch,
            hidden=self.hidden,
            use_cgroup=self.use_cgroup,
        )
        ours, theirs = socket.socketpair()
        with jail, ours, theirs:
            words = (theirs.fileno(), attempt.__name__, *arguments)
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            jail.start(
                ["-m", attempts.__name__, *map(str, words)],
                environment=gpu_environment(),
                pass_fds=[theirs.fileno()],
                probe=probe,
                gpus=True,
            )
            theirs.close()
            answer, user = _hear(ours)
            if answer is None:
                jail.wait(2)  # its last words come after the socket has closed
            yield Trial(jail, ours, answer, user)


def _hear(link: socket.socket) -> tuple[list[str] | None, int | None]:
    link.settimeout(TIMEOUT_S)
    with contextlib.suppress(TimeoutError):
        data, ancillary, _, _ = link.recvmsg(1 << 16, socket.CMSG_SPACE(CREDENTIALS.size))
        if data:
            _, user, _ = CREDENTIALS.unpack(ancillary[0][2])
            return json.loads(data), user
    return None, None
