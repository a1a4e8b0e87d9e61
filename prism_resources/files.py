"""Writes files that are whole or absent, even after a power cut, and reads files of secrets."""

import contextlib
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pydantic import SecretStr

from prism_core.errors import OperatorFault
from prism_core.intake.text import decode_saved


@contextlib.contextmanager
def atomic_path(destination: Path) -> Iterator[Path]:
    """Yields a path to make a file or folder at, and renames it to `destination` afterwards.

    All of it is on the disk before it has that name, and the name is before this returns.
    """
    destination.parent.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=".staging-", dir=destination.parent))
    try:
        yield staging / "partial"
        for path in (*(staging / "partial").rglob("*"), staging / "partial"):
            if not path.is_symlink():
                sync(path)
        (staging / "partial").replace(destination)
        sync(destination.parent)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def sync(path: Path) -> None:
    """Waits until a file's bytes, or a folder's names, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_file(path: Path, data: bytes, *, mode: int = 0o666) -> None:
    with atomic_path(path) as partial:
        partial.touch(mode=mode)
        partial.write_bytes(data)


def link_or_copy(source: str | Path, destination: str | Path) -> None:
    """Hard-links a file that is never changed in place, or copies it, so a jail can read it."""
    with contextlib.suppress(OSError):
        if Path(source).stat().st_mode & stat.S_IROTH:
            os.link(Path(source).resolve(), destination)
            return
    shutil.copyfile(source, destination)
    Path(destination).chmod(0o644)


def read_secret(path: Path) -> SecretStr:
    """Returns the single token in a file. Raises OperatorFault, which never quotes the file."""
    if not re.fullmatch("[!-~]+", text := _read(path)):
        raise OperatorFault(f"{path} must hold one token, and nothing else")
    return SecretStr(text)


def read_line(path: Path) -> str:
    """Reads a secret as `read_secret` does, but allows spaces in it."""
    if not (text := _read(path)) or not text.isprintable() or "\N{REPLACEMENT CHARACTER}" in text:
        raise OperatorFault(f"{path} must hold one line of UTF-8 text, and nothing else")
    return text


def _read(path: Path) -> str:
    try:
        return decode_saved(path.read_bytes()).strip()
    except OSError as error:
        raise OperatorFault(f"cannot read {path}: {error.strerror}") from None
