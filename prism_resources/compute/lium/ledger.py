"""Records what is known of each Lium pod, in files that outlast a crash and hold no secret."""

import hashlib
import re
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import JsonValue, ValidationError

from prism_core.errors import OperatorFault
from prism_core.record import Record
from prism_core.submission import Rental
from prism_resources.clock import now_ms
from prism_resources.compute.lium.offers import Wanted
from prism_resources.files import write_file

SKIP_S = 24 * 3600


class RentRequest(Record):
    """A whole rent call, kept so that it can be sent again unchanged."""

    executor_id: str
    idempotency_key: str
    body: dict[str, JsonValue]
    gpu: str
    usd_per_hour: float
    image: str


class PodRecord(Record):
    format: Literal[1] = 1
    pod_id: str
    wanted: Wanted
    request: RentRequest | None = None
    """The last rent call. If it is set and `rental` is not, the call's outcome is unknown."""
    sent_at_ms: int = 0
    hidden_until_ms: int = 0
    """Until this time, a pod may exist that Lium's listing does not show yet."""
    refused_by: tuple[str, ...] = ()
    """The executors (Lium's hosts) that refused to rent, the latest last."""
    rental: Rental | None = None
    address: tuple[str, str, int] | None = None
    """The SSH user, host and port. They are set once the pod has passed its checks."""
    root: str | None = None
    """The folder for runs on the pod. None stands for PRISM_POD_ROOT."""
    boot_failure: str | None = None
    released: bool = False


class Ledger:
    def __init__(self, root: Path) -> None:
        self._root = root

    def lock(self, pod_id: str) -> FileLock:
        """Returns the pod's lock, which must be held from reading its record to writing it."""
        return FileLock(self._path("locks", pod_id))

    def read(self, pod_id: str) -> PodRecord | None:
        path = self._path("pods", pod_id, ".json")
        try:
            return PodRecord.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise OperatorFault(f"{path} is damaged, or not a pod ledger of format 1") from None

    def write(self, entry: PodRecord, **changes: object) -> PodRecord:
        entry = entry.model_copy(update=changes)
        path = self._path("pods", entry.pod_id, ".json")
        write_file(path, entry.model_dump_json(indent=1).encode())
        return entry

    def host_key_file(self, pod_id: str) -> Path:
        return self._path("host-keys", pod_id)

    def skip(self, entry: PodRecord, reason: str) -> None:
        """Keeps every pod off this pod's executor for a day."""
        if entry.request is not None:
            note = f"{entry.pod_id}: {reason}\n"
            write_file(self._path("skipped", entry.request.executor_id), note.encode())

    def is_skipped(self, executor_id: str) -> bool:
        try:
            return now_ms() / 1000 - self._path("skipped", executor_id).stat().st_mtime < SKIP_S
        except FileNotFoundError:
            return False

    def template_note(self, template_id: str, name: str) -> Path:
        """Returns the file that exists if PRISM made this template under this name."""
        return self._path("templates", f"{template_id}-{name}")

    def _path(self, folder: str, name: str, suffix: str = "") -> Path:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,150}", name):  # others choose some names
            name = "_" + hashlib.sha256(name.encode(errors="replace")).hexdigest()
        (self._root / folder).mkdir(parents=True, exist_ok=True)
        return self._root / folder / f"{name}{suffix}"
