"""Runs the checks of a host, and gives each failure its remedy.

`diagnose` runs them all for a person. Before a run, `choose` and `prove_gpus` run only the few that
the run depends on.
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from harness.doctor import checks
from harness.doctor.bench import Bench, Unproven
from harness.jail.bubblewrap import NoJail
from harness.jail.seccomp_jail.jail import SECCOMP_JAILS, best_kind, close_to_others
from harness.protocol.layout import RunFolder
from harness.protocol.message import Message
from harness.protocol.order import Host, Order
from harness.protocol.report import JailKind

BUBBLEWRAP = (
    "Install bubblewrap 0.8 or later, and util-linux: `apt-get install bubblewrap util-linux` on "
    "Debian 12, Ubuntu 24.04 or later. The jail needs Linux."
)
NAMESPACES = (
    "Allow unprivileged user namespaces: `sysctl user.max_user_namespaces=15000` and, where it "
    "exists, `sysctl kernel.unprivileged_userns_clone=1`. Ubuntu 24.04 restricts them with "
    "AppArmor: give bwrap a profile that allows `userns`, or set "
    "`kernel.apparmor_restrict_unprivileged_userns=0`. A container's seccomp and AppArmor "
    "profiles must allow namespaces and mounts; with Docker, pass `--security-opt` for each of "
    "`seccomp=unconfined`, `apparmor=unconfined` and `systempaths=unconfined`, and run as a user "
    "who is not root or add `--cap-add SYS_ADMIN`."
)
PYTHON = (
    "Install PRISM with its [train] extra in a virtual environment that every user can read. "
    "The jail sees no `pip install --user` and no PYTHONPATH."
)
ISOLATION = (
    "Use the distribution's own bubblewrap, not setuid and not wrapped, on an ordinary Linux "
    "kernel. Run no miner code here until this passes."
)
LIMITS = (
    "Limits need an ordinary Linux kernel, 5.14 or later, and a /proc in which this user can "
    "inspect the jail's processes. As root in a container, add `--cap-add SYS_PTRACE`."
)
TRACING = (
    "Install strace 5.3 or later (`apt-get install strace`) and allow ptrace: "
    "`kernel.yama.ptrace_scope` at most 1, and `--cap-add SYS_PTRACE` in a container."
)
TORCH = (
    f"{PYTHON} For GPUs, install a CUDA build of torch that suits the driver, and let every user "
    "read and write /dev/nvidia*."
)
SECCOMP = (
    "The seccomp jail needs root with CAP_SETUID, CAP_SETGID, CAP_CHOWN, CAP_DAC_OVERRIDE, "
    "CAP_FOWNER and CAP_KILL, libseccomp 2.5.2 or later (`apt-get install libseccomp2`), and a "
    "/var/tmp that programs may run from. Its loopback needs Linux 5.14 or later, "
    "`kernel.yama.ptrace_scope` at most 1, and no other seccomp listener above it. "
    "Without Landlock, no secret may be readable by all "
    "users and no file writable by them."
)


Check = Callable[[Bench], str]
REMEDIES: dict[Check, str] = {
    checks.user: ISOLATION,
    checks.privileges: ISOLATION,
    checks.network: ISOLATION,
    checks.loopback: ISOLATION,
    checks.files: ISOLATION,
    checks.read_only: ISOLATION,
    checks.memory: LIMITS,
    checks.cpu_time: LIMITS,
    checks.processes: LIMITS,
    checks.disk: LIMITS,
    checks.log: PYTHON,
    checks.survivors: ISOLATION,
    checks.traces: TRACING,
    checks.torch: TORCH,
}
PROOFS = (
    *(checks.starts, checks.user, checks.privileges, checks.network),
    *(checks.files, checks.read_only, checks.survivors, checks.loopback),
)
"""The checks that a jail must pass to be chosen for a run."""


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
    """The diagnosis of the seccomp jail, which is tried only where bubblewrap fails."""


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
        remedy = REMEDIES.get(check) or _remedy_for_failed_start(str(error))
        if bench.is_seccomp and check not in (checks.traces, checks.torch):
            remedy = SECCOMP
        return Finding(
            name=check.__name__,
            status="warning" if isinstance(error, checks.Lacking) else "failed",
            detail=str(error),
            remedy=remedy,
        )


def _remedy_for_failed_start(complaint: str) -> str:
    if any(sign in complaint for sign in ("is not installed", "Unknown option", "needs Linux")):
        return BUBBLEWRAP
    return NAMESPACES if complaint.startswith(("bwrap:", "setpriv:", "unshare:")) else PYTHON


def choose(folder: RunFolder) -> JailKind:
    """Record a jail that holds in `host.json`, or raise Unproven with why each jail failed."""
    host = Host.read(folder.host) if folder.host.exists() else Host()
    reasons = []
    kinds: list[JailKind] = ["bubblewrap", best_kind()]
    for kind in kinds:
        bench = _bench_for(folder, host, kind)
        findings = (examine(check, bench) for check in PROOFS)
        if failed := next((each for each in findings if each.status == "failed"), None):
            reasons.append(f"{kind}: {failed.name}: {failed.detail}")
        else:
            host.model_copy(update={"jail": kind}).write(folder.host)
            return kind
    raise Unproven("\n".join(["no jail holds on this host", *reasons]))


def prove_gpus(folder: RunFolder) -> None:
    """Raise Unproven unless each GPU that the order needs multiplies matrices inside its jail."""
    host = Host.read(folder.host)
    order = host.localise(Order.read(folder.order))
    if order.gpus:
        bench = _bench_for(folder, host, order.jail, order.gpus)
        if (finding := examine(checks.torch, bench)).status != "ok":
            raise Unproven(f"the GPUs do not work in the jail: {finding.detail}")


def _bench_for(folder: RunFolder, host: Host, kind: JailKind, gpus: int = 0) -> Bench:
    if kind in SECCOMP_JAILS:
        close_to_others(folder.root)
    hidden = (folder.root, *host.hidden, *filter(None, [host.corpus]))
    return Bench(folder.scratch, kind, hidden=hidden, gpus=gpus)
