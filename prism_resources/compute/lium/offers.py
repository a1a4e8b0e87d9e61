"""Decides which of Lium's machines may be rented, and checks what was rented."""

import re
from collections.abc import Iterable, Sequence
from typing import Self

from pydantic import BaseModel, Field

from prism_core.record import Record
from prism_resources.settings import Settings

PROFILES = {2: "RTX PRO 6000", 4: "RTX 5090", 8: "RTX PRO 6000"}
"""The GPU that each count stands for when the settings name no GPU."""
LEAST_CUDA = 13.0
SLOW_MBPS = 100.0
"""The least download speed that Lium's own client recommends, and ours for an unmeasured host."""
DOWNLOAD_GB, RUN_HOURS = 6.0, 5.0
"""Rough sizes of a pod's downloads (the corpus and packages) and of a run, to rank offers by."""


class Offer(BaseModel):
    id: str
    machine_name: str
    gpu_count: int = 1
    available_gpu_count: int | None = None
    min_gpu_count_for_rental: int | None = 1
    """Absent means 1, but null means the whole host only."""
    price_per_gpu: float = Field(ge=0)
    max_cuda_version: float | None = None
    tier: str | None = None
    gpu_power_limited: bool | None = None
    frequent_rent_failures: bool | None = None
    effective_download_speed_mbps: float | None = None

    @property
    def can_finish_a_run(self) -> bool:
        """A spot host can be taken back, and an older driver cannot run the pod's torch."""
        return self.tier != "spot" and (self.max_cuda_version or LEAST_CUDA) >= LEAST_CUDA

    @property
    def warnings(self) -> int:
        is_slow = self.download_mbps < SLOW_MBPS
        return bool(self.gpu_power_limited) + bool(self.frequent_rent_failures) + is_slow

    @property
    def download_mbps(self) -> float:
        measured = self.effective_download_speed_mbps
        return measured if measured and measured > 0 else SLOW_MBPS

    @property
    def usd_per_gpu_run(self) -> float:
        """An estimate of a run's cost, with the time that is paid for while the pod downloads."""
        return self.price_per_gpu * (RUN_HOURS + DOWNLOAD_GB * 8000 / self.download_mbps / 3600)

    @property
    def width(self) -> int:
        """The host's number of GPUs, which some offers give only in a label such as `8x`."""
        label = re.search(r"\b(\d{1,2}) ?[x\u00d7](?![a-z])", self.machine_name, re.IGNORECASE)
        return max(self.gpu_count, int(label[1]) if label else 0)

    def can_rent(self, count: int) -> bool:
        least, free = self.min_gpu_count_for_rental, self.available_gpu_count
        splits = least is not None and free is not None and least <= count <= free
        return self.width == count or splits


class Wanted(Record):
    names: tuple[str, ...]
    count: int
    max_usd_per_gpu_hour: float

    @classmethod
    def of(cls, settings: Settings) -> Self:
        names, count = settings.pod_gpu_name, settings.pod_gpu_count
        if "pod_gpu_name" not in settings.model_fields_set:
            names = PROFILES.get(count, names)
        return cls(
            names=tuple(name.strip() for name in names.split(",") if _words(name).strip()),
            count=count,
            max_usd_per_gpu_hour=settings.max_price_per_gpu_hour,
        )

    def rank(self, gpu: str) -> int | None:
        """Returns the position of the first name that matches by whole words: GB200 is no B200."""
        return next((i for i, name in enumerate(self.names) if _words(name) in _words(gpu)), None)

    def choose(self, offers: Iterable[Offer]) -> list[Offer]:
        """Returns the acceptable offers, the best first."""
        fitting = [
            offer
            for offer in offers
            if self.rank(offer.machine_name) is not None
            and offer.price_per_gpu <= self.max_usd_per_gpu_hour
            and offer.can_rent(self.count)
            and offer.can_finish_a_run
        ]
        return sorted(
            fitting,
            key=lambda o: (self.rank(o.machine_name), o.warnings, o.width, o.usd_per_gpu_run),
        )

    def fault_in_bill(self, gpu_count: int | None, usd_per_hour: float | None) -> str | None:
        if gpu_count not in (None, self.count):
            return f"Lium bills {gpu_count} GPUs, and {self.count} was asked for"
        cap = self.max_usd_per_gpu_hour * self.count
        if usd_per_hour is not None and round(usd_per_hour - cap, 6) > 0:
            return f"Lium bills ${usd_per_hour:g} an hour, over the cap of ${cap:g}"
        return None

    def fault_in_cards(self, cards: Sequence[str]) -> str | None:
        if len(cards) == self.count and all(self.rank(card) is not None for card in cards):
            return None
        seen = ", ".join(cards)[:300] or "no GPU"
        return f"the pod shows {seen}, and {self.count} x {' or '.join(self.names)} was asked for"


def _words(text: str) -> str:
    text = re.sub(r"\b\d{1,2}x", " ", text.lower())
    return f" {' '.join(re.findall('[a-z0-9]+', text))} "
