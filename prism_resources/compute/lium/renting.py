"""Renting and deleting, so that no answer lost on the way leaves a pod that bills unnoticed."""

import time
import uuid

from prism_core.errors import OperatorFault
from prism_core.submission import Rental
from prism_resources.clock import now_ms
from prism_resources.compute import NoCapacity, RentRefused
from prism_resources.compute.lium.client import TIMEOUT_S, Client, LiumError, Pod
from prism_resources.compute.lium.ledger import Entry, Ledger, Request
from prism_resources.compute.lium.offers import Offer, Wanted
from prism_resources.compute.lium.templates import Choice, choose_template, public_template
from prism_resources.settings import Settings

MAX_OFFERS = 3
LOOKS = 3
PAUSE_S = 3.0
"""Between two listings. Lium allows three calls in five seconds."""
UNLISTED_S = 20.0
"""How long a new pod may be missing from the listing."""
RELEASE_WAIT_S = 25.0
SOLD_OUT = "{}s are currently out of capacity on Lium; this job is queued until an offer appears."
ACCOUNT_FAULTS = (401, 402, 403)


class Renting:
    """One pod's dealings with Lium. The caller holds that pod's lock."""

    def __init__(self, settings: Settings, client: Client, ledger: Ledger, pod_id: str) -> None:
        self._settings = settings
        self._client = client
        self._ledger = ledger
        self._pod_id = pod_id
        self._blank = Entry(pod_id=pod_id, wanted=Wanted.of(settings))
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
            template = choose_template(self._settings, self._client, self._ledger)
            public = public_template(self._settings)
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

    def _ask(self, offer: Offer, template: Choice, public_key: str) -> LiumError | None:
        """None once it is rented, or else a refusal that proves nothing was."""
        wanted = self._blank.wanted
        request = Request(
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

    def _resolve(self, request: Request, *, looks: int) -> LiumError | None:
        """Settle a request whose outcome is unknown, as `_ask` does, or raise while it stays so."""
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

    def _send(self, request: Request) -> LiumError | None:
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


def named(pods: list[Pod], pod_id: str, rental: Rental | None) -> list[Pod]:
    """The pods of that name, and the rented one even if its owner has renamed it."""
    rented = rental.provider_pod_id if rental else None
    return [pod for pod in pods if pod.pod_name == pod_id or pod.id == rented]


def _forbids_template(error: LiumError) -> bool:
    return error.status == 400 and "permission to rent this template" in str(error).lower()


def _after(seconds: float) -> int:
    return now_ms() + round(seconds * 1000)
