"""Finds the compute backend that a run, a payer or a task on the operator's machine needs."""

from functools import cached_property
from pathlib import Path

import eval_packs
from prism_core.errors import OperatorFault
from prism_core.payer import RENTED, Backend, LiumPayer, Payer
from prism_resources.compute import Compute
from prism_resources.compute.local import LocalCompute
from prism_resources.deployment import Deployment
from prism_resources.files import read_secret
from prism_resources.home import PodGroup
from prism_resources.runs import Run


class Backends:
    """Imports a remote backend when it is first used, as the miner's kit lacks the libraries."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._settings, self._home = deployment.settings, deployment.home

    @cached_property
    def own(self) -> Compute:
        """The operator's own machine for submissions' runs."""
        return self.own_machine("ssh" if "ssh" in self._settings.compute else "local", "pods")

    def for_run(self, run: Run) -> Compute:
        """Returns the backend that a run began on, whatever the settings say now."""
        if run.backend not in RENTED:
            is_configured = run.backend == self.own.name
            return self.own if is_configured else self.own_machine(run.backend, "pods")
        by_miner = run.payer == "miner"
        payer = self._deployment.vault.get(run.submission_id) if by_miner else self.operator_payer
        if payer is None or payer.provider != run.backend:
            raise OperatorFault(f"the {run.backend} key that pays for {run.pod_id} is gone")
        return self.rented(payer)

    def rented(self, payer: Payer) -> Compute:
        state = self._home.provider_state(payer.provider)
        if payer.provider == "lium":
            from prism_resources.compute.lium import LiumCompute

            return LiumCompute(self._settings, state, payer, self.ssh_key_file)
        from prism_resources.compute.verda.backend import VerdaCompute

        return VerdaCompute(self._settings, state, payer)

    def own_machine(self, backend: Backend, group: PodGroup) -> Compute:
        if backend == "local":
            return self.local(group)
        from prism_resources.compute.ssh import SshCompute

        state = self._home.provider_state("ssh")
        return SshCompute(self._settings, state, self.ssh_key_file, folder=group)

    def local(self, group: PodGroup) -> LocalCompute:
        return LocalCompute(self._home.local_pods(group), hidden=self.secrets)

    @property
    def secrets(self) -> list[Path]:
        """The paths that no jail on this machine may see."""
        named = [value for _, value in self._settings if isinstance(value, Path)]
        packs = Path(eval_packs.__file__).parent
        return [path.resolve() for path in (self._home.root, packs, *named)]

    @cached_property
    def operator_payer(self) -> LiumPayer | None:
        path = self._settings.lium_api_key_file
        return None if path is None else LiumPayer(api_key=read_secret(path))

    @cached_property
    def ssh_key_file(self) -> Path:
        from prism_resources.compute.ssh import new_private_key

        return self._settings.ssh_key_file or self._home.own_key("ssh", new_private_key)
