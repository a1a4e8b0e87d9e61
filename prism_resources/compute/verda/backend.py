"""Implements `Compute` on Verda. A pod is a job deployment, and its files stay on the master."""

import re
import shutil
import time
import zlib
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from harness.protocol.order import Phase
from prism_core.errors import OperatorFault
from prism_core.payer import VerdaPayer
from prism_core.submission import Rental
from prism_resources.clock import now_ms
from prism_resources.compute import MAX_RESULT_BYTES, Compute, NoCapacity, PodState, RentRefused
from prism_resources.compute.local import copy_result
from prism_resources.compute.verda import unsupported
from prism_resources.compute.verda.api import (
    ContainerType,
    Declined,
    GpuOffer,
    JobDeployment,
    VerdaApi,
)
from prism_resources.compute.verda.job_server import RETURNED
from prism_resources.compute.verda.jobs import GONE, QUEUE_TTL_S, TWO_JOBS, PodJob
from prism_resources.compute.verda.ledger import POD_NAME, DeploymentRecord, PodFiles
from prism_resources.files import atomic_path
from prism_resources.settings import Settings

CONFIRM_PAUSES_S = (0, 0.2, 1, 2, 4)
PORT = 8000
VOLUME = "/data"
CHUNK_CHARS = 200
LOADER = (
    "import os,zlib;e=os.environ;"
    "exec(zlib.decompress(bytes.fromhex(''.join(e[k] for k in sorted(e) if k[:9]=='JOB_CODE_'))))"
)
"""Starts the job server from environment variables, as an argument has only 253 characters."""


class VerdaCompute(Compute):
    name = "verda"
    takes_exam_first = True

    def __init__(self, settings: Settings, state: Path, payer: VerdaPayer) -> None:
        self._settings, self._state = settings, state
        self._api = VerdaApi(settings, payer)

    def rent(self, pod_id: str) -> None:
        files = PodFiles(self._state, pod_id)
        if files.rented():
            return
        if reason := unsupported(self._settings):
            raise OperatorFault(reason)
        with files.locked():
            try:
                if not files.rented():
                    files.write(self._deploy(pod_id))
            except Declined as no:
                if no.is_about_the_account:
                    raise RentRefused(str(no)) from None
                if no.is_sold_out:
                    raise NoCapacity(
                        str(no), retry_after_s=no.retry_after_s, rate_limited=no.status == 429
                    ) from None
                raise

    def boot(self, pod_id: str) -> PodState:
        """Waits only for the deployment, because no container starts before a job is posted."""
        ledger = PodFiles(self._state, pod_id).rented()
        if ledger and not ledger.is_one_job:
            return PodState.lost(TWO_JOBS)
        status = self._api.deployment_status(pod_id) if ledger else None
        if status in (None, "terminating"):
            return PodState.lost(GONE)
        if status == "running":
            return PodState("done", "ready")
        return PodState("running", f"the Verda deployment is {status}")

    def rental(self, pod_id: str) -> Rental | None:
        ledger = PodFiles(self._state, pod_id).read()
        return ledger.rental if ledger else None

    def provide(self, pod_id: str, inputs: Path) -> None:
        files = PodFiles(self._state, pod_id)
        with files.locked():
            if not files.inputs.root.exists():
                with atomic_path(files.inputs.root) as partial:
                    shutil.move(inputs, partial)

    def put_exam(self, pod_id: str, exam: Path) -> None:
        files = PodFiles(self._state, pod_id)
        with files.locked(), atomic_path(files.inputs.exam) as partial:
            shutil.copyfile(exam, partial)

    def start(self, pod_id: str, phase: Phase) -> None:
        if phase == "train":  # the same job goes on to the exam
            self._job(pod_id).start(self._settings)

    def poll(self, pod_id: str, phase: Phase) -> PodState:
        """Returns the phase's state. The first call after the job has ended downloads its reply."""
        return self._job(pod_id).poll(phase)

    def glance(self, pod_id: str, phase: Phase) -> PodState:
        return self._job(pod_id).poll(phase, downloads=False)

    def fetch(
        self, pod_id: str, name: str, destination: Path, *, max_bytes: int = MAX_RESULT_BYTES
    ) -> bool:
        source = PodFiles(self._state, pod_id).reply.root / name
        if name not in RETURNED or not source.exists():
            return False
        copy_result(source, destination, max_bytes, what=f"{name} on pod {pod_id}")
        return True

    def release(self, pod_id: str) -> None:
        files = PodFiles(self._state, pod_id)
        try:
            self._delete(pod_id)  # first: the bill must not wait for a transfer that holds the lock
        except Declined as no:
            # A key that never worked has made nothing, and its miner is waiting to send another.
            if not no.is_about_the_account or files.asked.exists() or files.read():
                raise
        if files.root.exists():
            with files.locked():
                if ledger := files.rented():
                    files.write(ledger.model_copy(update={"released": True}))
                shutil.rmtree(files.local_copy, ignore_errors=True)

    def pods(self) -> list[str]:
        return sorted(filter(POD_NAME.fullmatch, self._api.names()))

    def _job(self, pod_id: str) -> PodJob:
        return PodJob(self._api, PodFiles(self._state, pod_id))

    def _deploy(self, pod_id: str) -> DeploymentRecord:
        types = self._api.container_types()
        deployment = self._api.deployment(pod_id) or self._create(pod_id, types)
        endpoint = deployment.endpoint_base_url
        try:
            self._api.job_status(endpoint, pod_id)  # so far, nothing has tried the inference key
        except Declined as no:
            if no.is_about_the_account:
                self._delete(pod_id)
                raise RentRefused(f"the inference key does not work: {no}") from None
        gpu = deployment.compute.name if deployment.compute else self._settings.pod_gpu_name
        rental = Rental(
            provider_pod_id=pod_id,
            gpu=gpu,
            gpu_count=1,
            usd_per_hour=_usd_per_hour(gpu, types),
            image=str(self._settings.pod_image_ref),
            rented_at_ms=now_ms(),
        )
        return DeploymentRecord(
            rental=rental,
            endpoint=endpoint,
            deadline_s=_deadline_s(self._settings),
            is_one_job=True,
        )

    def _create(self, pod_id: str, types: Sequence[ContainerType]) -> JobDeployment:
        cap, passed_over = self._settings.max_price_per_gpu_hour, ""
        for gpu in _pinned_gpus(self._settings, self._api.offers()):
            if (usd := _usd_per_hour(gpu, types)) is None or usd > cap:
                price = "has no listed price" if usd is None else f"costs ${usd:g}"
                passed_over += f"; its {gpu} {price}"
                continue
            fault = OperatorFault(f"Verda took deployment {pod_id}, but does not show it")
            PodFiles(self._state, pod_id).asked.touch()
            try:
                self._api.create(_job_deployment(self._settings, pod_id, gpu))
            except OperatorFault as error:
                fault = error
            if isinstance(fault, Declined) and fault.status == 429:
                raise fault
            if deployment := self._api.deployment(pod_id):  # even an error may hide a success
                return deployment
            if not isinstance(fault, Declined) or not fault.is_sold_out:
                raise fault
        wanted = self._settings.pod_gpu_name
        raise NoCapacity(f"Verda has no {wanted} free at up to ${cap:g} an hour{passed_over}")

    def _delete(self, pod_id: str) -> None:
        fault = OperatorFault(f"Verda has not finished deleting {pod_id}")
        try:
            self._api.delete(pod_id)
        except OperatorFault as error:  # it may have been deleted all the same
            fault = error
        for pause_s in CONFIRM_PAUSES_S:
            time.sleep(pause_s)
            if self._api.deployment(pod_id) is None:
                return
        raise fault


def _deadline_s(settings: Settings) -> int:
    return settings.recipe.pod_lifetime_hours_cap * 3600


def _usd_per_hour(gpu: str, types: Sequence[ContainerType]) -> float | None:
    """Returns the highest price that is listed for one such GPU, or None if there is none."""
    prices = [
        each.serverless_price
        for each in types
        if each.gpu.number_of_gpus == 1 and gpu.lower() in (each.model.lower(), each.name.lower())
    ]
    return max(filter(None, prices), default=None)


def _pinned_gpus(settings: Settings, offers: Sequence[GpuOffer]) -> list[str]:
    """Returns the GPUs to try, in order. Those listed as taken go last, as the flag can err."""
    names = [
        offer.name
        for pin in filter(None, map(str.strip, settings.pod_gpu_name.split(",")))
        for offer in sorted(offers, key=lambda offer: not offer.is_available)
        if offer.size == 1
        and re.search(rf"(?i)(?<![a-z\d]){re.escape(pin)}(?![a-z\d])", offer.name)
    ]
    return list(dict.fromkeys(names))


def _job_deployment(settings: Settings, name: str, gpu: str) -> dict[str, object]:
    code = zlib.compress((resources.files(__package__) / "job_server.py").read_bytes(), 9).hex()
    environment = {"JOB_HOST": "0.0.0.0", "JOB_PORT": str(PORT), "JOB_ROOT": VOLUME}
    for number, start in enumerate(range(0, len(code), CHUNK_CHARS)):
        environment[f"JOB_CODE_{number:03}"] = code[start : start + CHUNK_CHARS]
    container = {
        "image": settings.pod_image_ref,
        "exposed_port": PORT,
        "healthcheck": {"enabled": True, "port": PORT, "path": "/health"},
        "entrypoint_overrides": {"enabled": True, "cmd": [settings.pod_python, "-c", LOADER]},
        "volume_mounts": [{"type": "scratch", "mount_path": VOLUME}],
        "env": [
            {"name": variable, "value_or_reference_to_secret": text, "type": "plain"}
            for variable, text in environment.items()
        ],
    }
    return {
        "name": name,
        "containers": [container],
        "compute": {"name": gpu, "size": 1},
        "scaling": {
            "max_replica_count": 1,
            "queue_message_ttl_seconds": QUEUE_TTL_S,
            "deadline_seconds": _deadline_s(settings),
        },
        "container_registry_settings": {"is_private": False},
    }
