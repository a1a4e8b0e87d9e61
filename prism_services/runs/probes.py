"""Derives a run's probes from its round's seed. The base install checks them, so it is apart."""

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
