"""Says which of a deployment's duties have stopped, and how much disk it has left."""

import shutil
from collections.abc import Iterator

from prism_core.record import Record
from prism_resources.duties import Duties
from prism_resources.home import Home

MINUTE_S, HOUR_S = 60, 3600
SENSORS = (
    "audits", "champion", "epochs", "intake", "lake", "new_best", "new_scores", "reconciler",
    "rounds", "rules", "running_pods",
)  # fmt: skip
LIMITS_S = {
    "chain": 15 * MINUTE_S,
    "seal": 2 * HOUR_S,  # an epoch lasts 72 minutes
    "audit": 12 * HOUR_S,  # a verification trains for up to four
    "queue": HOUR_S,
    "scoring": HOUR_S,
    "lake": 30 * MINUTE_S,
    **{f"sensor.{name}": 15 * MINUTE_S for name in SENSORS},
}
LOW_DISK_BYTES = 20 * 10**9
"""Room for about five checkpoints."""


class Duty(Record):
    age_s: float | None
    """Since it last succeeded, or was found to have nothing to do. Null if it never has."""
    limit_s: float

    @property
    def is_late(self) -> bool:
        return self.age_s is None or self.age_s > self.limit_s


class Vitals(Record):
    duties: dict[str, Duty]
    free_disk_bytes: int
    """On the disk of the home or that of the checkpoints, whichever has less."""

    def complaints(self) -> Iterator[str]:
        for name, duty in self.duties.items():
            if duty.is_late and duty.age_s is not None:
                minutes = duty.age_s / MINUTE_S
                yield f"The duty `{name}` has not succeeded for {minutes:,.0f} minutes."
        if self.free_disk_bytes < LOW_DISK_BYTES:
            yield f"Only {self.free_disk_bytes / 1e9:.1f} GB of disk are free."


def vitals_of(home: Home) -> Vitals:
    ages = Duties(home.duties)
    disks = [folder for folder in (home.root, home.checkpoints) if folder.exists()]
    return Vitals(
        duties={name: Duty(age_s=ages.age_s(name), limit_s=s) for name, s in LIMITS_S.items()},
        free_disk_bytes=min(shutil.disk_usage(folder).free for folder in disks),
    )
