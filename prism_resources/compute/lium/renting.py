"""Rents and deletes Lium pods so that a lost answer never leaves a pod billing unnoticed.

A rent call can succeed although its answer is lost, and a new pod can be missing from Lium's
listing for a while. So each call is written to the ledger, with an idempotency key, before it is
sent. While its outcome is unknown, no other offer is tried. The listing is searched for a pod of
the right name, which is adopted if found. Otherwise the same call is sent again, but only if Lium
honours the key or enough time has passed for a pod to show. A release likewise ends only when a
listing made after that time shows no such pod.
"""

import time
import uuid
from dataclasses import dataclass

from pydantic import JsonValue

from prism_core.errors import OperatorFault
from prism_core.submission import Rental
from prism_resources.clock import now_ms
from prism_resources.compute import NoCapacity, RentRefused
from prism_resources.compute.lium.client import TIMEOUT_S, LiumClient, LiumError, LiumPod
from prism_resources.compute.lium.ledger import Ledger, PodRecord, RentRequest
from prism_resources.compute.lium.offers import Offer, Wanted
from prism_resources.settings import Settings

MAX_OFFERS = 3
LOOKS = 3
PAUSE_S = 3.0
"""The pause between two listings. Lium allows three calls in five seconds."""
UNLISTED_S = 20.0
"""How long a new pod may be missing from the listing."""
RELEASE_WAIT_S = 25.0
SOLD_OUT = "{}s are currently out of capacity on Lium; this job is queued until an offer appears."
ACCOUNT_FAULTS = (401, 402, 403)


STARTUP = "/usr/local/bin/prism-pod-entrypoint USER_PUBLIC_KEY"
PRIVATE_REGISTRY = "registry.digitalocean.com/"


@dataclass(frozen=True)
class ChosenTemplate:
    template_id: str
    image: str
    """The image's name, as the rental records it."""


def _public_template(settings: Settings) -> ChosenTemplate:
    return ChosenTemplate(settings.pod_template_id, f"lium-template:{settings.pod_template_id}")


def _choose_template(settings: Settings, client: LiumClient, ledger: Ledger) -> ChosenTemplate:
    """Finds or makes a template of the pinned image, or else returns the public template.

    The payer can name their templates anything, so a template is never recognised by its name.
    """
    if (image := settings.pod_image_ref) is None:
        return _public_template(settings)
    repository, digest = image.split("@")
    credential = settings.pod_docker_credential_id
    name = f"prism-recipe-v10-digest-{digest.removeprefix('sha256:')[:12]}-tagged"
    name += f"-cred-{credential[:8]}" if credential else ""
    for template in client.templates():
        is_ours = ledger.template_note(template.id, name).exists()  # a listing may lack digests
        listed = template.docker_image_digest
        if (
            template.docker_image == repository
            and (listed == digest if listed else is_ours)
            and template.docker_credential_id in (None, credential)
        ):
            return ChosenTemplate(template.id, image)
    if credential is None and repository.startswith(PRIVATE_REGISTRY):
        return _public_template(settings)  # the pod would bill, and fail to pull
    body: dict[str, JsonValue] = {
        "name": name,
        "docker_image": repository,
        "docker_image_digest": digest,
        "docker_image_tag": settings.pod_image_tag,
        "internal_ports": [22],
        "is_private": True,
        "container_start_immediately": True,
        "startup_commands": STARTUP,
    }
    if credential:
        body["docker_credential_id"] = credential
    try:
        template_id = client.create_template(body)
    except LiumError as error:
        if not error.is_refusal:
            raise
        return _public_template(settings)
    ledger.template_note(template_id, name).touch()
    return ChosenTemplate(template_id, image)


class Renting:
    """Rents or releases one pod. The caller holds that pod's lock."""

    def __init__(self, settings: Settings, client: LiumClient, ledger: Ledger, pod_id: str) -> None:
        self._settings = settings
        self._client = client
        self._ledger = ledger
        self._pod_id = pod_id
        self._blank = PodRecord(pod_id=pod_id, wanted=Wanted.of(settings))
        self._entry = ledger.read(pod_id) or self._blank

    def rent(self, public_key: str) -> None:
        if self._entry.released:
            self._entry = self._blank
        try:
            if self._entry.rental is None and self._entry.request is not None:
                self._resolve(self._entry.request, looks=1)
            if self._entry.rental is None and not self._adopt(looks=1):
                self._try_offers(public_key)
        except LiumError as error:
            if error.status == 429:
                raise NoCapacity(
                    "Lium is limiting this key's calls; this job is queued until it allows more.",
                    retry_after_s=error.retry_after_s,
                    rate_limited=True,
                ) from None
            if error.status in ACCOUNT_FAULTS or _forbids_template(error):
                raise RentRefused(str(error)) from None
            raise

    def release(self) -> None:
        try:
            self._delete_and_confirm()
        except LiumError as error:
            # A key that never worked has rented nothing, and its miner is waiting to send another.
            if error.status not in ACCOUNT_FAULTS or self._entry.request or self._entry.rental:
                raise

    def _delete_and_confirm(self) -> None:
        deadline = time.monotonic() + RELEASE_WAIT_S
        if self._entry.released:
            self._entry = self._blank  # only the name is left to look for
        if (rental := self._entry.rental) and self._client.delete(rental.provider_pod_id):
            self._save(hidden_until_ms=0)
        while True:
            is_conclusive = now_ms() >= self._entry.hidden_until_ms
            pods = named(self._client.pods(), self._pod_id, self._entry.rental)
            if not pods and is_conclusive:
                break
            if pods and self._entry.request is not None:
                if self._entry.rental is None:
                    self._record(pods[0].id)
                self._save(hidden_until_ms=0)
            for pod in pods:
                self._client.delete(pod.id)
            if time.monotonic() >= deadline:
                raise OperatorFault(f"Lium has not yet confirmed that {self._pod_id} is gone")
            time.sleep(PAUSE_S)
        if self._entry is not self._blank:
            self._save(released=True, address=None)
            self._ledger.host_key_file(self._pod_id).unlink(missing_ok=True)

    def _try_offers(self, public_key: str) -> None:
        wanted = self._blank.wanted
        if not wanted.names:
            raise OperatorFault("PRISM_POD_GPU_NAME names no GPU")
        offers = wanted.choose(self._client.offers())
        offers = [offer for offer in offers if not self._ledger.is_skipped(offer.id)]
        refused = self._entry.refused_by  # go last, or three bad offers would hide a fourth
        offers.sort(key=lambda offer: refused.index(offer.id) if offer.id in refused else -1)
        if offers:
            self._client.register(public_key)
            template = _choose_template(self._settings, self._client, self._ledger)
            public = _public_template(self._settings)
        for offer in offers[:MAX_OFFERS]:
            refusal = self._ask(offer, template, public_key)
            if refusal and _forbids_template(refusal) and template != public:
                template = public
                refusal = self._ask(offer, template, public_key)
            if refusal is None:
                return
            if refusal.status in ACCOUNT_FAULTS or _forbids_template(refusal):
                raise refusal
            others = [each for each in self._entry.refused_by if each != offer.id]
            self._save(refused_by=(*others, offer.id))
        raise NoCapacity(SOLD_OUT.format(wanted.names[0]))

    def _ask(self, offer: Offer, template: ChosenTemplate, public_key: str) -> LiumError | None:
        """Tries one offer. Returns None once rented, or a refusal that proves nothing was."""
        wanted = self._blank.wanted
        request = RentRequest(
            executor_id=offer.id,
            idempotency_key=str(uuid.uuid4()),
            body={
                "pod_name": self._pod_id,
                "template_id": template.template_id,
                "user_public_key": [public_key],
                "gpu_count": wanted.count,  # without it, every free GPU is billed
                "termination_hours": min(self._settings.recipe.pod_lifetime_hours_cap, 720),
                "enable_backups": False,
                "enable_volume_encryption": False,  # it may be FUSE, and we keep nothing on it
            },
            gpu=offer.machine_name,
            usd_per_hour=offer.price_per_gpu * wanted.count,
            image=template.image,
        )
        self._entry = self._entry.model_copy(update={"wanted": wanted})
        if (error := self._send(request)) is None:
            return None
        if error.is_refusal and error.lium_code != "idempotency_outcome_unknown":
            self._save(request=None, hidden_until_ms=0)
            return error
        if error.status != 429:
            return self._resolve(request, looks=LOOKS)
        try:
            if self._adopt(looks=LOOKS):
                return None
        except LiumError:
            raise error from None  # the request stays open, and the rent's own wait holds
        raise error

    def _resolve(self, request: RentRequest, *, looks: int) -> LiumError | None:
        """Settles a call of unknown outcome, returning as `_ask` does. Raises while unknown."""
        hidden_until_ms = self._entry.hidden_until_ms
        is_conclusive = now_ms() >= hidden_until_ms
        if self._adopt(looks=looks):
            return None
        if not is_conclusive and not self._client.honours_idempotency():
            raise OperatorFault(f"Lium has not yet shown whether it rented {self._pod_id}")
        if (error := self._send(request)) is None:
            return None
        if not error.is_refusal and not (error.replayed and (error.status or 0) >= 500):
            raise error
        is_unknown = error.lium_code == "idempotency_outcome_unknown" or not error.is_refusal
        if is_conclusive or (error.replayed and not is_unknown):
            self._save(request=None, hidden_until_ms=0)
            return error
        self._save(hidden_until_ms=hidden_until_ms)  # only the earlier call can have made a pod
        raise error

    def _send(self, request: RentRequest) -> LiumError | None:
        is_recent = request == self._entry.request and now_ms() < self._entry.hidden_until_ms
        self._save(
            request=request,
            sent_at_ms=self._entry.sent_at_ms if is_recent else now_ms(),
            hidden_until_ms=_after(TIMEOUT_S + UNLISTED_S),  # should this process die meanwhile
        )
        try:
            rented = self._client.rent(request.executor_id, request.body, request.idempotency_key)
        except LiumError as error:
            self._save(hidden_until_ms=_after(UNLISTED_S))
            return error
        self._record(rented)
        return None

    def _adopt(self, *, looks: int) -> bool:
        """Searches the listing for a pod of this name, and records any found as the rental."""
        for look in range(looks):
            time.sleep(PAUSE_S if look else 0)
            pods = named(self._client.pods(), self._pod_id, None)
            for pod in sorted(pods, key=lambda pod: pod.is_dead):
                if self._entry.request is not None or not pod.is_dead:
                    self._record(pod.id)
                    return True
        return False

    def _record(self, provider_id: str) -> None:
        request = self._entry.request
        rental = Rental(
            provider_pod_id=provider_id,
            gpu=request.gpu if request else "unknown",
            gpu_count=self._entry.wanted.count,
            usd_per_hour=request.usd_per_hour if request else None,
            image=request.image if request else "unknown",
            rented_at_ms=self._entry.sent_at_ms if request else now_ms(),
        )
        self._save(rental=rental, hidden_until_ms=_after(UNLISTED_S))

    def _save(self, **changes: object) -> None:
        self._entry = self._ledger.write(self._entry, **changes)


def named(pods: list[LiumPod], pod_id: str, rental: Rental | None) -> list[LiumPod]:
    """Returns the pods of that name, and the rented pod even if its owner has renamed it."""
    rented = rental.provider_pod_id if rental else None
    return [pod for pod in pods if pod.pod_name == pod_id or pod.id == rented]


def _forbids_template(error: LiumError) -> bool:
    return error.status == 400 and "permission to rent this template" in str(error).lower()


def _after(seconds: float) -> int:
    return now_ms() + round(seconds * 1000)
