"""Keeps a series of backups in a folder, where they share one copy of each checkpoint.

Each backup is a numbered tar file that lacks the weights. Those are in `weights/`, under their
hashes, and are on the disk before any tar file names them. No file is ever changed in place.
"""

import contextlib
import re
import shutil
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from filelock import FileLock
from pydantic import Field

from harness.corpus import file_sha256
from harness.protocol.report import StoredFile
from prism_core.record import Record
from prism_resources.checkpoints import BadArtifact
from prism_resources.files import atomic_path

STAMP = "prism-backup.json"
NUMBERED = re.compile(r"prism-([0-9]{6})-.*\.tar")
SHA256 = "^[0-9a-f]{64}$"


class Stamp(Record):
    """The first member of a backup's tar file."""

    format: int
    weights: dict[
        Annotated[str, Field(pattern=r"^[0-9a-f]+/run-[0-9]+/\w[\w.]*$")],
        Annotated[str, Field(pattern=SHA256)],
    ] = Field(default_factory=dict)
    """The hash of each file that is kept in `weights/`, by its path in the artifact folder."""


@dataclass(frozen=True)
class BackupFolder:
    root: Path

    def backups(self) -> list[Path]:
        """Returns the tar files, oldest first. They go by number, as a clock can be set back."""
        return sorted(path for path in self.root.iterdir() if NUMBERED.fullmatch(path.name))

    def weights(self, sha256: str) -> Path:
        return self.root / "weights" / sha256

    @contextlib.contextmanager
    def adding(self) -> Iterator[Path]:
        """Yields the path of the next backup. Then it drops the weights that no backup names."""
        with FileLock(self.root / ".lock"):
            (self.root / "weights").mkdir(mode=0o700, exist_ok=True)
            for killed in (*self.root.glob(".staging-*"), *self.root.glob("weights/.staging-*")):
                shutil.rmtree(killed)
            last = max((int(path.name.split("-")[1]) for path in self.backups()), default=0)
            yield self.root / f"prism-{last + 1:06}-{datetime.now(UTC):%Y%m%dT%H%MZ}.tar"
            self._drop_unnamed()

    def keep(self, source: Path, stored: StoredFile) -> int:
        """Copies a file unless it is here, and returns the bytes copied. Raises BadArtifact."""
        if not re.fullmatch(SHA256, stored.sha256):
            raise BadArtifact(f"the index has no hash for {stored.name}")
        kept = self.weights(stored.sha256)
        if kept.exists() and kept.stat().st_size == stored.bytes:
            return 0
        if not source.is_file():
            raise BadArtifact(f"{stored.name} is missing")
        with atomic_path(kept) as partial:
            shutil.copyfile(source, partial)
            if file_sha256(partial) != stored.sha256:
                raise BadArtifact(f"{stored.name} does not match its index")
        return stored.bytes

    def _drop_unnamed(self) -> None:
        named: set[str] = set()
        for path in self.root.glob("*.tar"):  # also one that the operator has renamed
            try:
                with tarfile.open(path) as archive:
                    first = archive.next()
                    file = archive.extractfile(first) if first else None
                    named.update(
                        Stamp.model_validate_json(file.read() if file else b"").weights.values()
                    )
            except (tarfile.TarError, OSError, ValueError):
                return  # it may name any of them
        for path in (self.root / "weights").iterdir():
            if re.fullmatch(SHA256, path.name) and path.name not in named:
                path.unlink()
