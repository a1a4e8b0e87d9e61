"""Stores the installed packages that a jail streams out.

The examiner writes every file itself, so none is a link or a device, and it imports none of them.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from harness.examiner.session import Session
from harness.protocol import claims

MAX_ENTRIES = 200_000
"""Files and folders together."""
MAX_DEPTH = 32
MAX_NAME_BYTES = 255
MAX_PATH_BYTES = 1024


@dataclass(frozen=True)
class Packages:
    files: int
    size: int
    sha256: str
    """Over each file's path and SHA-256, both ended by a NUL, in the order of the paths."""


def receive_packages(session: Session, destination: Path, *, limit_bytes: int) -> Packages:
    _make_folder(destination)
    folders = {destination}
    hashes: dict[str, str] = {}
    size = 0
    while True:
        claim, _ = session.expect(claims.InstalledFile, claims.Installed)
        if not isinstance(claim, claims.InstalledFile):
            break
        if not _is_plain(claim.path):
            raise session.failure("bad_path", f"no file can be installed as {claim.path!r}")
        path = destination / claim.path
        parents = [destination / parent for parent in reversed(Path(claim.path).parents)]
        missing = [parent for parent in parents if parent not in folders]
        folders.update(missing)
        size += claim.size
        if size > limit_bytes:
            message = f"the installed packages take over {limit_bytes:,} bytes"
            raise session.failure("install_limit", message)
        if len(hashes) + len(folders) > MAX_ENTRIES:
            message = f"the installed packages hold over {MAX_ENTRIES:,} files and folders"
            raise session.failure("install_limit", message)
        try:
            for parent in missing:
                _make_folder(parent)
            with path.open("xb") as file:
                hashes[claim.path] = _receive(session, file, claim.size)
        except FileExistsError:
            message = f"{claim.path!r} clashes with a file or folder that is already installed"
            raise session.failure("bad_path", message) from None
        path.chmod(0o755 if claim.executable else 0o644)
    listing = "".join(f"{name}\0{sha256}\0" for name, sha256 in sorted(hashes.items()))
    return Packages(len(hashes), size, hashlib.sha256(listing.encode()).hexdigest())


def _is_plain(path: str) -> bool:
    names = path.encode().split(b"/")
    return (
        "\0" not in path
        and len(path.encode()) <= MAX_PATH_BYTES
        and len(names) <= MAX_DEPTH
        and all(name not in (b"", b".", b"..") and len(name) <= MAX_NAME_BYTES for name in names)
    )


def _make_folder(path: Path) -> None:
    path.mkdir()
    path.chmod(0o755)  # a jail's user must read it, whatever our umask


def _receive(session: Session, file: BinaryIO, size: int) -> str:
    digest = hashlib.sha256()
    for chunk in session.chunks(size):
        digest.update(chunk)
        file.write(chunk)
    return digest.hexdigest()
