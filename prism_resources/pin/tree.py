"""Lists, hashes and writes source trees: regular files, no dot-paths, and links followed."""

import hashlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple


class File(NamedTuple):
    content: bytes
    executable: bool = False


class Stamp(NamedTuple):
    """Enough of a file's status to notice a write. An mtime can be set back; a ctime cannot."""

    size: int
    inode: int
    mtime_ns: int
    ctime_ns: int


def list_tree(root: Path) -> dict[str, Stamp]:
    """Returns the stamp of every file, by its `/`-joined relative path."""
    found: dict[str, Stamp] = {}
    _walk(str(root), "", found)
    return found


def tree_hash(root: Path) -> str:
    """Returns the content hash that the recipe publishes for a pin."""
    digest = hashlib.sha256()
    for path in sorted(list_tree(root), key=os.fsencode):
        content = (root / path).read_bytes()
        digest.update(b"%b\0%d\0%b\0" % (os.fsencode(path), len(content), content))
    return digest.hexdigest()


def read_file(path: Path) -> File:
    return File(path.read_bytes(), executable=bool(path.stat().st_mode & stat.S_IXUSR))


def write_tree(root: Path, files: Iterable[tuple[str, File]]) -> None:
    """Writes files that anyone can read, whatever the umask, as a jail runs as another user."""
    root.mkdir(parents=True, exist_ok=True)
    folders = {Path()}
    for path, file in files:
        target = root / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(file.content)
        target.chmod(0o755 if file.executable else 0o644)
        folders.update(Path(path).parents)
    for folder in folders:
        (root / folder).chmod(0o755)


def _walk(folder: str, prefix: str, found: dict[str, Stamp]) -> None:
    """Adds a folder's files to `found`. Every intake runs this, so it uses fast relative stats."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for entry in list(os.scandir(descriptor)):
            if (name := entry.name).startswith("."):
                continue
            if entry.is_file():
                s = entry.stat()
                found[prefix + name] = Stamp(s.st_size, s.st_ino, s.st_mtime_ns, s.st_ctime_ns)
            elif entry.is_dir():
                _walk(f"{folder}/{name}", f"{prefix}{name}/", found)
    finally:
        os.close(descriptor)
