"""Proof of execution: evidence that a jail ran for this order, which proves nothing more."""

from typing import Literal

from pydantic import Field

from harness.protocol.message import Message, Rows, Text, Whole

TraceKind = Literal["file", "network", "process"]
JailKind = Literal["bubblewrap", "seccomp", "seccomp+landlock", "none"]
MAX_EXAMPLES = 100


class Probe(Message):
    """Things for the runner to do, which nobody could have known before the order was written."""

    file: str
    """The name of a file to write in the work folder."""
    host: str
    """A host name to resolve. It is under `.invalid`, and the jail has no network."""
    token: str
    """A word to echo through a child process."""
    canary: str
    """A word to hand back."""


class Traces(Message):
    counts: dict[TraceKind, Whole]
    examples: dict[TraceKind, Rows[Text]]
    """The first writes, internet addresses and programs, as strace showed them."""
    probe_seen: Rows[TraceKind]


class Execution(Message):
    """What the examiner saw of one phase from outside its jail."""

    canary: str = Field(max_length=128)
    traces: Traces | None
    """What strace saw, or None on a host that cannot trace."""
    metered_tokens: Whole
    """The tokens that were served for training, or asked about in the exam."""
    wall_s: float
    limit_s: float
    survivors: Whole
    """Processes still there after the jail was ended."""
    memory_guard: Literal["cgroup", "watched", "none"]
    jail: JailKind | None = None
    """The kind of jail that ran, or None in evidence that does not say."""

    @property
    def has_run(self) -> bool:
        probe_shows = self.traces is not None and {"file", "process"} <= {*self.traces.probe_seen}
        return probe_shows or self.metered_tokens > 0
