"""The operator's own machine, a real sshd on which claims are really trained again."""

import shutil
from pathlib import Path

from prism_resources.compute.ssh import public_key
from tests.fakes.lium import SHELL
from tests.support.sshd import Sshd, write_key


class AuditBox:
    def __init__(self, folder: Path) -> None:
        self._folder, self._key_file = folder / "audit-box", write_key(folder / "audit.key")
        self._pods = self._folder / "prism-pods"
        self._sshd = self._started(port=None)

    def settings(self) -> dict[str, object]:
        target, key_file = self._sshd.target, self._key_file
        return {"audit_compute": "ssh", "ssh_target": target, "ssh_key_file": key_file}

    def pods(self) -> list[str]:
        return [path.name for path in self._pods.glob("audits/prism-*")]

    def lose(self) -> None:
        """Ends the machine, with all that ran on it and all that it stored."""
        self._sshd.stop()
        shutil.rmtree(self._pods, ignore_errors=True)

    def replace(self) -> None:
        self._sshd = self._started(self._sshd.port)

    def _started(self, port: int | None) -> Sshd:
        return Sshd(self._folder, public_key(self._key_file), port=port, config=SHELL)
