"""Implements `Compute` on Lium. Its API says whether a pod exists, and SSH does the rest."""

import re
from pathlib import Path

from harness.protocol.order import Phase
from harness.protocol.report import Failure
from prism_core.errors import OperatorFault
from prism_core.payer import LiumPayer
from prism_core.submission import Rental
from prism_resources.clock import now_ms
from prism_resources.compute import MAX_RESULT_BYTES, Compute, PodState, TooLarge
from prism_resources.compute.lium.client import LiumClient, LiumPod
from prism_resources.compute.lium.ledger import Ledger, PodRecord
from prism_resources.compute.lium.renting import Renting, named
from prism_resources.compute.ssh import Address, SshHost, SshPods, public_key
from prism_resources.settings import Settings

BOOT_LIMIT_S = 1800
POD_ROOT = "/var/tmp/prism-pods"
"""The folder for runs. Under /root, a Lium volume, the seccomp jail could not link their files."""
SSH_COMMAND = re.compile(r"ssh +(\w[\w.-]*)@(\w[\w.:-]*)(?: +-p *([0-9]{1,5}))?", re.ASCII)


class LiumCompute(Compute):
    name = "lium"

    def __init__(self, settings: Settings, state: Path, payer: LiumPayer, key_file: Path) -> None:
        self._settings = settings
        self._client = LiumClient(settings.lium_url, payer.api_key)
        self._ledger = Ledger(state)
        self._key_file = key_file

    def rent(self, pod_id: str) -> None:
        with self._ledger.lock(pod_id):
            self._renting(pod_id).rent(public_key(self._key_file))

    def boot(self, pod_id: str) -> PodState:
        with self._ledger.lock(pod_id):
            entry = self._ledger.read(pod_id)
            if entry is None or entry.rental is None or entry.released:
                return PodState.lost(self._proof_of_loss(pod_id, _not_ready(pod_id)))
            if entry.boot_failure is not None:
                return _boot_failed(entry.boot_failure)
            if entry.address is not None:
                if self._ssh(pod_id, entry.address).reachable():
                    return PodState("done", "ready")
                silent = OperatorFault(f"{pod_id} has booted, but no longer answers")
                return PodState.lost(self._proof_of_loss(pod_id, silent))
            state = self._check_boot(entry, entry.rental)
            waited_s = (now_ms() - entry.rental.rented_at_ms) / 1000
            if state.state == "running" and waited_s > BOOT_LIMIT_S:
                state = _boot_failed(f"no boot in {BOOT_LIMIT_S} s: {state.detail}")
            if state.failure is not None:
                self._ledger.skip(entry, state.failure.message)
                entry = self._ledger.read(pod_id) or entry  # with the bill, if one was seen
                self._ledger.write(entry, boot_failure=state.failure.message)
            return state

    def rental(self, pod_id: str) -> Rental | None:
        entry = self._ledger.read(pod_id)
        return entry.rental if entry else None

    def provide(self, pod_id: str, inputs: Path) -> None:
        self._machine(pod_id).provide(pod_id, inputs)

    def put_exam(self, pod_id: str, exam: Path) -> None:
        self._machine(pod_id).put_exam(pod_id, exam)

    def start(self, pod_id: str, phase: Phase) -> None:
        self._machine(pod_id).start(pod_id, phase)

    def poll(self, pod_id: str, phase: Phase) -> PodState:
        try:
            state = self._machine(pod_id).poll(pod_id, phase)
        except OperatorFault as fault:
            return PodState.lost(self._proof_of_loss(pod_id, fault))
        failure = state.failure
        if failure and failure.stage in ("host", "jail") and (entry := self._ledger.read(pod_id)):
            self._ledger.skip(entry, failure.message[:300])
        return state

    def fetch(
        self, pod_id: str, name: str, destination: Path, *, max_bytes: int = MAX_RESULT_BYTES
    ) -> bool:
        try:
            return self._machine(pod_id).fetch(pod_id, name, destination, max_bytes=max_bytes)
        except TooLarge:
            raise
        except OperatorFault as fault:
            self._proof_of_loss(pod_id, fault)
            return False

    def release(self, pod_id: str) -> None:
        with self._ledger.lock(pod_id):
            self._renting(pod_id).release()

    def pods(self) -> list[str]:
        names = {pod.pod_name or "" for pod in self._client.pods()}
        return sorted(name for name in names if name.startswith("prism-"))

    def _check_boot(self, entry: PodRecord, rental: Rental) -> PodState:
        """Returns how far the pod has booted, and fails it if its bill or its GPUs are wrong."""
        may_be_hidden = now_ms() < entry.hidden_until_ms
        pod = next((p for p in self._client.pods() if p.id == rental.provider_pod_id), None)
        if pod is None and may_be_hidden:
            return PodState("running", "Lium does not list the pod yet")
        if pod is None or pod.is_dead:
            return _boot_failed(self._describe_loss(pod, rental))
        if not pod.is_running:
            return PodState("running", f"Lium says that the pod is {pod.status}")
        billed = {"gpu_count": pod.gpu_count, "usd_per_hour": pod.price}
        rental = rental.model_copy(update={k: v for k, v in billed.items() if v is not None})
        entry = self._ledger.write(entry, rental=rental, hidden_until_ms=0)
        if fault := entry.wanted.fault_in_bill(pod.gpu_count, pod.price):
            return _boot_failed(fault)
        if (address := _address(pod)) is None:
            return PodState("running", "Lium gives no usable SSH address for the pod")
        is_named = "pod_root" in self._settings.model_fields_set
        entry = self._ledger.write(entry, root=self._settings.pod_root if is_named else POD_ROOT)
        try:
            lines = self._ssh(entry.pod_id, address).gpus()
        except OperatorFault as error:
            return PodState("running", f"waiting for the pod to accept SSH: {error}")
        cards = [line.partition(": ")[2].partition(" (UUID")[0] for line in lines]
        if fault := entry.wanted.fault_in_cards(cards):
            return _boot_failed(fault)
        self._ledger.write(entry, address=address)
        return PodState("done", "ready")

    def _proof_of_loss(self, pod_id: str, fault: OperatorFault) -> str:
        """Returns why an unreachable pod is lost. Raises `fault` unless Lium proves the loss."""
        entry = self._ledger.read(pod_id)
        if entry is not None and entry.released:
            return f"{pod_id} was released"
        rental = entry.rental if entry else None
        may_be_hidden = entry is not None and now_ms() < entry.hidden_until_ms
        pods = named(self._client.pods(), pod_id, rental)
        pods = [pod for pod in pods if rental is None or pod.id == rental.provider_pod_id]
        if not all(pod.is_dead for pod in pods) or (may_be_hidden and not pods):
            raise fault
        return self._describe_loss(pods[0] if pods else None, rental)

    def _describe_loss(self, pod: LiumPod | None, rental: Rental | None) -> str:
        told = f"Lium says that the pod is {pod.status}" if pod else "Lium lists no such pod"
        event = self._client.last_event(rental.provider_pod_id) if rental else ""
        return f"{told}: {event}" if event else told

    def _renting(self, pod_id: str) -> Renting:
        return Renting(self._settings, self._client, self._ledger, pod_id)

    def _machine(self, pod_id: str) -> SshPods:
        entry = self._ledger.read(pod_id)
        if entry is None or entry.address is None:
            raise _not_ready(pod_id)
        return self._ssh(pod_id, entry.address)

    def _ssh(self, pod_id: str, address: tuple[str, str, int]) -> SshPods:
        entry = self._ledger.read(pod_id)
        root = entry and entry.root
        settings = self._settings.model_copy(update={"pod_root": root}) if root else self._settings
        host = SshHost(Address(*address), self._key_file, self._ledger.host_key_file(pod_id))
        return SshPods(settings, host, folder="pods")


def _address(pod: LiumPod) -> tuple[str, str, int] | None:
    """Returns the user, host and port in Lium's SSH command line, which is never run."""
    found = SSH_COMMAND.fullmatch((pod.ssh_connect_cmd or "").strip())
    if found is None or not 0 < (port := int(found[3] or 22)) < 1 << 16:
        return None
    return found[1], found[2], port


def _not_ready(pod_id: str) -> OperatorFault:
    return OperatorFault(f"{pod_id} is not a Lium pod that has booted")


def _boot_failed(message: str) -> PodState:
    return PodState("failed", message, Failure(stage="examiner", reason="boot", message=message))
