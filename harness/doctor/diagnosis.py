"""Runs every check, and gives each failure its remedy."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from harness.doctor import checks, remedies
from harness.doctor.bench import Bench, Unproven
from harness.jail.bubblewrap import NoJail
from harness.protocol.message import Message

Check = Callable[[Bench], str]
REMEDIES: dict[Check, str] = {
    checks.user: remedies.ISOLATION,
    checks.privileges: remedies.ISOLATION,
    checks.network: remedies.ISOLATION,
    checks.files: remedies.ISOLATION,
    checks.read_only: remedies.ISOLATION,
    checks.memory: remedies.LIMITS,
    checks.cpu_time: remedies.LIMITS,
    checks.processes: remedies.LIMITS,
    checks.disk: remedies.LIMITS,
    checks.log: remedies.PYTHON,
    checks.survivors: remedies.ISOLATION,
    checks.traces: remedies.TRACING,
    checks.torch: remedies.TORCH,
}


class Finding(Message):
    name: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    remedy: str | None = None


class Diagnosis(Message):
    ok: bool
    """Whether miner code may run here. Warnings do not count against it."""
    checks: list[Finding]


def diagnose(progress: Callable[[str], None] = lambda _: None) -> Diagnosis:
    """Call it from the main thread."""
    with tempfile.TemporaryDirectory(prefix="prism-doctor-") as scratch:
        bench = Bench(Path(scratch))
        findings = [examine(checks.starts, bench)]
        for check in REMEDIES:
            if findings[0].status == "ok":
                progress(f"Trying {check.__name__}")
                findings.append(examine(check, bench))
            else:
                findings.append(Finding(name=check.__name__, status="skipped", detail="no jail"))
    return Diagnosis(ok=all(each.status != "failed" for each in findings), checks=findings)


def examine(check: Check, bench: Bench) -> Finding:
    try:
        if sys.platform != "linux":
            raise NoJail("the jail needs Linux")
        return Finding(name=check.__name__, status="ok", detail=check(bench))
    except (Unproven, NoJail) as error:
        return Finding(
            name=check.__name__,
            status="warning" if isinstance(error, checks.Lacking) else "failed",
            detail=str(error),
            remedy=REMEDIES.get(check) or remedies.for_failed_start(str(error)),
        )
