"""Peak resident memory, from /proc. `ru_maxrss` would start from the parent's peak."""

import subprocess
import sys
from pathlib import Path


def peak_bytes(pid: int) -> int:
    return _peak_in(Path(f"/proc/{pid}/status").read_text())


def peak_bytes_of(code: str, *arguments: str | Path) -> int:
    """Of a new Python process that runs `code`."""
    script = f"{code}\nprint(open('/proc/self/status').read())"
    return _peak_in(subprocess.check_output([sys.executable, "-c", script, *arguments], text=True))


def _peak_in(status: str) -> int:
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024
