"""Picks the jail for a run: the first that holds against real attempts to leave it."""

from harness.doctor import checks
from harness.doctor.bench import Bench, Unproven
from harness.doctor.diagnosis import examine
from harness.jail.cell import best_kind, close_to_others
from harness.protocol.layout import RunFolder
from harness.protocol.order import Host
from harness.protocol.proof import JailKind

ESCAPES = (
    *(checks.starts, checks.user, checks.privileges, checks.network),
    *(checks.files, checks.read_only, checks.survivors),
)


def choose(folder: RunFolder) -> JailKind:
    """Note the choice in the folder's `host.json`, or raise Unproven with each jail's reason."""
    host = Host.read(folder.host) if folder.host.exists() else Host()
    hidden = (folder.root, *host.hidden, *filter(None, [host.corpus]))
    reasons = []
    kinds: list[JailKind] = ["bubblewrap", best_kind()]
    for kind in kinds:
        bench = Bench(folder.scratch, kind, hidden=hidden)
        if bench.is_second:
            close_to_others(folder.root)
        findings = (examine(check, bench) for check in ESCAPES)
        if failed := next((each for each in findings if each.status == "failed"), None):
            reasons.append(f"{kind}: {failed.name}: {failed.detail}")
        else:
            host.model_copy(update={"jail": kind}).write(folder.host)
            return kind
    raise Unproven("\n".join(["no jail holds on this host", *reasons]))
