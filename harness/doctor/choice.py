"""Proves a host for one run: picks a jail that holds, and shows that its GPUs work in there."""

from pathlib import Path

from harness.doctor import checks
from harness.doctor.bench import Bench, Unproven
from harness.doctor.diagnosis import examine
from harness.jail.cell import best_kind, close_to_others
from harness.protocol.layout import RunFolder
from harness.protocol.order import Host, Order
from harness.protocol.proof import JailKind

PROOFS = (
    *(checks.starts, checks.user, checks.privileges, checks.network),
    *(checks.files, checks.read_only, checks.survivors, checks.loopback),
)


def choose(folder: RunFolder) -> JailKind:
    """Note the choice in the folder's `host.json`, or raise Unproven with each jail's reason."""
    host = Host.read(folder.host) if folder.host.exists() else Host()
    reasons = []
    kinds: list[JailKind] = ["bubblewrap", best_kind()]
    for kind in kinds:
        bench = Bench(folder.scratch, kind, hidden=_hidden(folder, host))
        if bench.is_second:
            close_to_others(folder.root)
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
        bench = Bench(folder.scratch, order.jail, hidden=_hidden(folder, host), gpus=order.gpus)
        if bench.is_second:
            close_to_others(folder.root)
        if (finding := examine(checks.torch, bench)).status != "ok":
            raise Unproven(f"the GPUs do not work in the jail: {finding.detail}")


def _hidden(folder: RunFolder, host: Host) -> tuple[Path, ...]:
    return folder.root, *host.hidden, *filter(None, [host.corpus])
