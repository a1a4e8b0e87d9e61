"""Derives a run's probes from its round's seed. The base install checks them, so it is apart.

A probe is a file to write, a name under `.invalid` to resolve, a token to echo through a child
process, and a canary to send back. The runner performs it while the examiner traces the jail from
outside. A phase is live if the probe shows in those traces, or if the examiner metered work for it.
That proves that this jail ran for this submission and phase, and no more.
"""

from harness.protocol.order import Phase
from harness.protocol.report import Probe
from prism_core.rounds import Round


def derive_probe(round: Round, submission_id: str, phase: Phase) -> Probe:
    def secret(name: str) -> str:
        return round.derive("probe", submission_id, phase, name)[:16].hex()

    return Probe(
        file=f"probe-{secret('file')}",
        host=f"{secret('host')}.invalid",
        token=secret("token"),
        canary=secret("canary"),
    )
