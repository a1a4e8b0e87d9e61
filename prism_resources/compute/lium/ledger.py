"""What every process knows of each pod, in files that outlast a crash. They hold no secret."""

import hashlib
import os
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
from prism_resources.files import atomic_path

SKIP_S = 24 * 3600


class Request(Record):
    """A rent call, whole, so that it can be sent again as it was."""

    executor_id: str
    idempotency_key: str
    body: dict[str, JsonValue]
    gpu: str
    usd_per_hour: float
    image: str


class Entry(Record):
    format: Literal[1] = 1
    pod_id: str
    wanted: Wanted
    request: Request | None = None
    """Without a rental, its outcome is unknown."""
    sent_at_ms: int = 0
    hidden_until_ms: int = 0
    """Until then, a pod may exist that no listing shows."""
    refused_by: tuple[str, ...] = ()
    """Executors, the latest last."""
    rental: Rental | None = None
    address: tuple[str, str, int] | None = None
    """User, host and port. Set once the pod has passed its checks."""
    root: str | None = None
    """The folder for runs on the pod. Unset, PRISM_POD_ROOT."""
    boot_failure: str | None = None
    released: bool = False


class Ledger:
    def __init__(self, root: Path) -> None:
        self._root = root

    def lock(self, pod_id: str) -> FileLock:
        """Hold it from reading an entry to writing it."""
        return FileLock(self._path("locks", pod_id))

    def read(self, pod_id: str) -> Entry | None:
        path = self._path("pods", pod_id, ".json")
        try:
            return Entry.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise OperatorFault(f"{path} is damaged, or not a pod ledger of format 1") from None

    def write(self, entry: Entry, **changes: object) -> Entry:
        entry = entry.model_copy(update=changes)
        path = self._path("pods", entry.pod_id, ".json")
        with atomic_path(path) as partial, partial.open("w", encoding="utf-8") as file:
            file.write(entry.model_dump_json(indent=1))
            file.flush()
            os.fsync(file.fileno())
        return entry

    def host_key_file(self, pod_id: str) -> Path:
        return self._path("host-keys", pod_id)

    def skip(self, entry: Entry, reason: str) -> None:
        """Keep everyone off this pod's executor for a day."""
        if entry.request is not None:
            with atomic_path(self._path("skipped", entry.request.executor_id)) as partial:
                partial.write_text(f"{entry.pod_id}: {reason}\n", encoding="utf-8")

    def is_skipped(self, executor_id: str) -> bool:
        try:
            return now_ms() / 1000 - self._path("skipped", executor_id).stat().st_mtime < SKIP_S
        except FileNotFoundError:
            return False

    def template_note(self, template_id: str, name: str) -> Path:
        """It exists if we made that template, for the image and credential that `name` holds."""
        return self._path("templates", f"{template_id}-{name}")

    def _path(self, folder: str, name: str, suffix: str = "") -> Path:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,150}", name):  # others choose some names
            name = "_" + hashlib.sha256(name.encode(errors="replace")).hexdigest()
        (self._root / folder).mkdir(parents=True, exist_ok=True)
        return self._root / folder / f"{name}{suffix}"
