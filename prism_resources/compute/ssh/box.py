"""The `ssh` backend: a machine of the operator's own."""

import re
from pathlib import Path

from prism_core.errors import OperatorFault
from prism_resources.compute import PodState
from prism_resources.compute.ssh.link import Address
from prism_resources.compute.ssh.pods import SshPods
from prism_resources.settings import Settings

TARGET = r"(\w[\w.-]*)@(\w[\w.-]*|\[[0-9a-fA-F:]+\])(?::([0-9]{1,5}))?"


class SshCompute(SshPods):
    name = "ssh"

    def __init__(self, settings: Settings, state: Path, key_file: Path, *, folder: str) -> None:
        address = parse_target(settings.ssh_target or "")
        super().__init__(
            settings,
            address,
            key_file,
            host_key_file=state / f"{address.host}-{address.port}.pub",
            folder=folder,
            host_key=settings.ssh_host_key,
        )

    def rent(self, pod_id: str) -> None:
        """The machine is there already."""

    def boot(self, pod_id: str) -> PodState:
        self._run("true")
        return PodState("done", "ready")

    def rental(self, pod_id: str) -> None:
        """Nothing is rented."""


def parse_target(target: str) -> Address:
    match = re.fullmatch(TARGET, target.strip())
    if match is None or not 0 < (port := int(match[3] or 22)) < 1 << 16:
        raise OperatorFault("PRISM_SSH_TARGET must be `user@host` or `user@host:port`")
    return Address(match[1], match[2].strip("[]"), port)
