"""Runs every check, and gives each failure its remedy."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from harness.doctor import checks, remedies
from harness.doctor.bench import Bench, Unproven
from harness.jail.bubblewrap import NoJail
from harness.jail.cell import best_kind
from harness.protocol.message import Message
from harness.protocol.proof import JailKind

Check = Callable[[Bench], str]
REMEDIES: dict[Check, str] = {
    checks.user: remedies.ISOLATION,
    checks.privileges: remedies.ISOLATION,
    checks.network: remedies.ISOLATION,
    checks.loopback: remedies.ISOLATION,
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
    """Whether miner code may run in this jail. Warnings do not count against it."""
    jail: JailKind = "bubblewrap"
    checks: list[Finding]
    second: "Diagnosis | None" = None
    """Of the second jail, which is tried only where bubblewrap fails."""


def diagnose(progress: Callable[[str], None] = lambda _: None, *, gpus: int = 0) -> Diagnosis:
    """Try each property, and require that `gpus` GPUs work. Call it from the main thread."""
    first = _diagnose("bubblewrap", progress, gpus)
    if first.ok:
        return first
    return first.model_copy(update={"second": _diagnose(best_kind(), progress, gpus)})


def _diagnose(kind: JailKind, progress: Callable[[str], None], gpus: int) -> Diagnosis:
    with tempfile.TemporaryDirectory(prefix="prism-doctor-") as scratch:
        bench = Bench(Path(scratch), kind, gpus=gpus)
        findings = [examine(checks.starts, bench)]
        for check in REMEDIES:
            if findings[0].status == "ok":
                progress(f"Trying {check.__name__}")
                findings.append(examine(check, bench))
            else:
                findings.append(Finding(name=check.__name__, status="skipped", detail="no jail"))
    ok = all(each.status != "failed" for each in findings)
    return Diagnosis(ok=ok, jail=kind, checks=findings)


def examine(check: Check, bench: Bench) -> Finding:
    try:
        if sys.platform != "linux":
            raise NoJail("the jail needs Linux")
        return Finding(name=check.__name__, status="ok", detail=check(bench))
    except (Unproven, NoJail) as error:
        remedy = REMEDIES.get(check) or remedies.for_failed_start(str(error))
        if bench.is_second and check not in (checks.traces, checks.torch):
            remedy = remedies.SECOND
        return Finding(
            name=check.__name__,
            status="warning" if isinstance(error, checks.Lacking) else "failed",
            detail=str(error),
            remedy=remedy,
        )
