"""Picks the jail for a run: the first that holds against real attempts to leave it."""

from harness.doctor import checks
from harness.doctor.bench import Bench, Unproven
from harness.doctor.diagnosis import examine
from harness.protocol.layout import RunFolder
from harness.protocol.order import Host, JailKind

ESCAPES = (
    *(checks.starts, checks.user, checks.privileges, checks.network),
    *(checks.files, checks.read_only, checks.survivors),
)


def choose(folder: RunFolder) -> JailKind:
    """Note the choice in the folder's `host.json`, or raise Unproven with each jail's reason."""
    host = Host.read(folder.host) if folder.host.exists() else Host()
    reasons = []
    kinds: list[JailKind] = ["bubblewrap"]
    for kind in kinds:
        findings = (examine(check, Bench(folder.scratch, kind)) for check in ESCAPES)
        if failed := next((each for each in findings if each.status == "failed"), None):
            reasons.append(f"{kind}: {failed.name}: {failed.detail}")
        else:
            host.model_copy(update={"jail": kind}).write(folder.host)
            return kind
    raise Unproven("\n".join(["no jail holds on this host", *reasons]))
