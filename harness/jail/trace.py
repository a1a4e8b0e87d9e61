"""Traces a jail's file, network and process calls from outside it, with strace."""

import functools
import os
import re
import subprocess
import threading
from collections import Counter
from pathlib import Path
from typing import BinaryIO

from harness.jail.bubblewrap import NoJail, find_program
from harness.protocol.report import MAX_EXAMPLES, Probe, TraceKind, Traces

CALLS: dict[str, TraceKind] = {
    **dict.fromkeys(("openat", "open", "creat"), "file"),
    **dict.fromkeys(("execve", "execveat"), "process"),
    **dict.fromkeys(("socket", "connect", "bind", "sendto", "sendmsg"), "network"),
}
# A new thread stops at every call until its first traced one, which makes training 2.5 times
# slower. Each thread begins with `set_robust_list`.
TRACED = ",".join(f"?{call}" for call in (*CALLS, "set_robust_list"))
LINE = re.compile(r"(?:\[pid\s+)?\d*\]?\s*(\w+)\((.*)")
NOTABLE = re.compile(r"O_WRONLY|O_RDWR|sa_family=AF_INET")


def _strace(output: str) -> list[str]:
    return [
        *(find_program("setpriv", "util-linux"), "--pdeathsig", "KILL"),
        *(find_program("strace", "strace"), "-f", "--seccomp-bpf", "-qq", "-s", "96"),
        *("-e", f"trace={TRACED}", "-e", "signal=none", "-o", output),
    ]


@functools.cache
def can_trace() -> bool:
    """Whether strace works here. Where ptrace is forbidden, only the meter proves execution."""
    try:
        trial = subprocess.run([*_strace(os.devnull), "/bin/true"], capture_output=True, timeout=60)
    except (NoJail, subprocess.TimeoutExpired):
        return False
    return trial.returncode == 0


class Tracer:
    """Keeps counts and a few examples, so its memory is bounded however long the run."""

    def __init__(self, fifo: Path, probe: Probe) -> None:
        self._fifo = fifo
        self._marks: dict[TraceKind, str] = {
            "file": probe.file,
            "network": probe.host.partition(".")[0],
            "process": probe.token,
        }
        self._counts: Counter[TraceKind] = Counter()
        self._examples: dict[TraceKind, list[str]] = {kind: [] for kind in self._marks}
        self._seen: set[TraceKind] = set()
        os.mkfifo(fifo, 0o600)
        self._keep_open = os.open(fifo, os.O_RDWR)  # until the end, whether or not strace starts
        self._reader = threading.Thread(target=self._read, args=(fifo.open("rb"),), daemon=True)
        self._reader.start()

    def tracing(self, command: list[str]) -> list[str]:
        return [*_strace(str(self._fifo)), *command]

    def finish(self) -> Traces:
        """Return the traces. Call it once, when the jail has ended."""
        os.close(self._keep_open)
        self._reader.join(timeout=30)
        return Traces(counts=self._counts, examples=self._examples, probe_seen=sorted(self._seen))

    def _read(self, pipe: BinaryIO) -> None:
        with pipe:
            for raw in pipe:
                match = LINE.match(raw.decode("ascii", errors="replace"))
                if match and (kind := CALLS.get(match[1])):
                    self._note(kind, f"{match[1]}({match[2]}")

    def _note(self, kind: TraceKind, call: str) -> None:
        self._counts[kind] += 1
        if self._marks[kind] in call:
            self._seen.add(kind)
        # What comes before the probe is our own start-up, and names the host's folders.
        notable = self._seen and (kind == "process" or NOTABLE.search(call))
        if notable and len(self._examples[kind]) < MAX_EXAMPLES:
            self._examples[kind].append(call[:240])
