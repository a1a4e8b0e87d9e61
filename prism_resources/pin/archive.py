"""Reads a source tree out of a .tar.gz or .zip file.

Links are followed in memory and come out as copies, which is how the pin's hash sees them. So
nothing but plain files under checked names ever reaches the disk.
"""

import gzip
import io
import os
import stat
import tarfile
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from prism_core.archive_members import ZIP_DAMAGE, Kind, kind_of
from prism_core.errors import PrismError
from prism_core.intake.text import excerpt
from prism_resources.pin.tree import File

MAX_BYTES = 256 << 20
MAX_ENTRIES = 50_000
MAX_DEPTH = 40
"""The limit on folders in a path, and on links behind a link."""
MAX_NAME_BYTES, MAX_PATH_BYTES = 255, 2048
"""What a file system takes, with room left for the folder that the tree is written to."""
# tarfile and zipfile report damage through whichever of their layers meets it first.
_DAMAGE = (*ZIP_DAMAGE, tarfile.TarError, IndexError, OSError, RecursionError)

_PROBLEMS = {
    "escaping": "is not a path inside the tree",
    "encrypted": "is encrypted",
    "odd_compression": "is not compressed with deflate",
    "special": "is not a file, a folder or a symbolic link",
}
Parts = tuple[str, ...]
Link = PurePosixPath
Folder = dict[str, "File | Link | Folder"]


class BadArchive(PrismError):
    def __init__(self, problem: str) -> None:
        super().__init__(f"The archive was refused: {problem}.")


@dataclass
class _Budget:
    size: int = 0
    entries: int = 0

    def charge(self, size: int = 0) -> None:
        if size < 0:
            raise BadArchive("it gives a member a negative size")
        self.size += size
        self.entries += 1
        if self.size > MAX_BYTES or self.entries > MAX_ENTRIES:
            raise BadArchive(f"it unpacks to over {MAX_BYTES:,} bytes or {MAX_ENTRIES:,} entries")


def read_archive(path: Path) -> dict[str, File]:
    """Returns the files that the pin's hash covers, without any single folder around them all."""
    with path.open("rb") as file:
        members = _zip_members if file.read(2) == b"PK" else _tar_members
    try:
        root = _nest(members(path))
    except _DAMAGE as error:
        cause = excerpt(str(error))
        raise BadArchive(f"it is not a whole .tar.gz or .zip file ({cause})") from None
    if len(root) == 1 and isinstance(wrapped := next(iter(root.values())), dict):
        root = wrapped
    return dict(_Tree(root).files((), shown=()))


def _tar_members(path: Path) -> Iterator[tuple[str, File | Link]]:
    budget = _Budget()
    with gzip.open(path) as file:  # bounded first, because a header can be a bomb too
        plain = file.read(MAX_BYTES + 1)
    _Budget().charge(len(plain))
    with tarfile.open(fileobj=io.BytesIO(plain), mode="r:") as archive:
        for member in archive:
            budget.charge(member.size)
            if (kind := _accepted(member, member.name)) == "link":
                yield member.name, Link(_checked_length(member.linkname))
            elif kind == "file" and (content := archive.extractfile(member)):
                yield member.name, File(content.read(), bool(member.mode & stat.S_IXUSR))


def _zip_members(path: Path) -> Iterator[tuple[str, File | Link]]:
    budget = _Budget()
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            budget.charge(member.file_size)
            name, mode = member.filename, member.external_attr >> 16
            kind = _accepted(member, name)
            with archive.open(member) as file:
                content = file.read(member.file_size)
            if kind == "link":
                yield name, Link(_checked_length(content.decode(errors="replace")))
            elif kind == "file":
                yield name, File(content, bool(mode & stat.S_IXUSR))


def _accepted(member: tarfile.TarInfo | zipfile.ZipInfo, name: str) -> Kind:
    if (kind := kind_of(member)) in _PROBLEMS:
        raise BadArchive(f"{excerpt(name)} {_PROBLEMS[kind]}")
    return kind


def _checked_length(path: str) -> str:
    raw = os.fsencode(path)
    if len(raw) > MAX_PATH_BYTES or max(map(len, raw.split(b"/"))) > MAX_NAME_BYTES:
        raise BadArchive(
            f"{excerpt(path)} is over {MAX_PATH_BYTES:,} bytes, or has a name over {MAX_NAME_BYTES}"
        )
    return path


def _nest(members: Iterable[tuple[str, File | Link]]) -> Folder:
    root: Folder = {}
    for name, member in members:
        parts = PurePosixPath(_checked_length(name)).parts
        if "\0" in name or not 0 < len(parts) < MAX_DEPTH:
            raise BadArchive(f"{excerpt(name)} is not a path inside the tree")
        folder = root
        for part in parts[:-1]:
            if not isinstance(child := folder.setdefault(part, {}), dict):
                raise BadArchive(f"{excerpt(name)} lies beneath a file or a link")
            folder = child
        if folder.setdefault(parts[-1], member) is not member:
            raise BadArchive(f"it holds {excerpt(name)} twice")
    return root


class _Tree:
    def __init__(self, root: Folder) -> None:
        self._root = root
        self._budget = _Budget()

    def files(self, place: Parts, *, shown: Parts) -> Iterator[tuple[str, File]]:
        """Yields the files at or beneath `place`, named as if `place` were `shown`."""
        if len(shown) > MAX_DEPTH:
            raise BadArchive("its links form a loop")
        found = self._at(place)
        self._budget.charge(len(found.content) if isinstance(found, File) else 0)
        if isinstance(found, File):
            yield _checked_length("/".join(shown)), found
        elif isinstance(found, dict):
            for name in found:
                if not name.startswith("."):
                    yield from self.files(self._follow(place, Link(name)), shown=(*shown, name))

    def _follow(self, place: Parts, path: Link, depth: int = 0) -> Parts:
        if depth > MAX_DEPTH:
            raise BadArchive("its links form a loop")
        for part in path.parts:
            if path.is_absolute() or (part == ".." and not place):
                raise BadArchive(f"a link to {excerpt(str(path))} leads out of the tree")
            place = place[:-1] if part == ".." else (*place, part)
            if isinstance(link := self._at(place), Link):
                self._budget.charge()
                place = self._follow(place[:-1], link, depth + 1)
        return place

    def _at(self, place: Parts) -> File | Link | Folder | None:
        found: File | Link | Folder | None = self._root
        for part in place:
            found = found.get(part) if isinstance(found, dict) else None
        return found
