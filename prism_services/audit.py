"""The audit."""

from prism_resources.store import Transaction


def pods_in_use(tx: Transaction) -> set[str]:
    """The pods on the audit compute that an audit or a re-run still needs."""
    audit, rerun = tx.audits.unfinished(), tx.reruns.unfinished()
    pods = (
        {audit.pod_id(part) for part in ("checkpoint", "untrained", "retrained")}
        if audit
        else set()
    )
    return pods | ({rerun.pod_id} if rerun else set())
