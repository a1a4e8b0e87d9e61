"""Reads and writes packs: `<group>/<task>.jsonl` files, and a manifest of their hashes."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, Self

from pydantic import TypeAdapter, ValidationError

from eval_packs.pack.items import Item
from eval_packs.pack.rows import explain
from eval_packs.pack.tasks import GROUPS, PROTOCOL, Task, tasks_in
from prism_core.errors import PrismError
from prism_core.record import Record

Tier = Literal["public_dev", "public", "private"]

MAX_ROWS = 400
"""The most rows in any one file, whatever the tier."""

_MANIFEST = "manifest.json"
ITEM: TypeAdapter[Item] = TypeAdapter(Item)


class Source(Record):
    origin: Literal["hub", "local", "embedded"]
    name: str
    """A Hub repository, or a file's name without its folder."""
    config: str | None = None
    split: str | None = None
    revision: str | None = None
    """The Hub commit that was read."""
    labels: Literal["upstream", "as supplied", "model-labelled"]
    further: list[str] | None = None
    """The other splits that a private draw took in. Its row numbers run on through them."""
    stands_in_for: str | None = None


@dataclass(frozen=True)
class Contents:
    """A file that is yet to be written."""

    source: Source
    items: Sequence[Item]
    note: str | None = None

    def describe(self) -> str:
        replaced = self.source.stands_in_for
        stand_in = replaced and f"a stand-in for {replaced}"
        taken = f"{len(self.items)} rows from {self.source.name}"
        return "; ".join(filter(None, [taken, stand_in, self.note]))


class PackFile(Record):
    source: Source
    rows: int
    sha256: str
    note: str | None = None


class Manifest(Record):
    """Lists a pack's files. It holds no time or path, so the same rows give the same pack."""

    format: Literal[1] = 1
    tier: Tier
    protocol: str
    groups: tuple[str, ...]
    files: dict[str, PackFile]

    def to_bytes(self) -> bytes:
        return (self.model_dump_json(indent=2, exclude_none=True) + "\n").encode()


@dataclass(frozen=True)
class Pack:
    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: Path) -> Self:
        """Opens a pack. Raises PrismError unless it is whole, unaltered and within the row cap."""
        pack = cls(path, _read_manifest(path))
        if pack.manifest.protocol != PROTOCOL:
            raise PrismError(
                f"The pack {path} was built for protocol {pack.manifest.protocol!r}, and this "
                f"version of PRISM grades {PROTOCOL!r}. Build it again."
            )
        if not pack.groups:
            raise PrismError(f"The manifest of {path} lists no group. Build it again.")
        tasks = tasks_in(pack.groups)
        files = [task.file for task in tasks]
        files += [task.public_file for task in tasks if pack._has_public_side(task)]
        if odd := set(files) ^ pack.manifest.files.keys():
            raise PrismError(
                f"The manifest of {path} must list each task of its groups and nothing else; "
                f"it differs in {', '.join(sorted(odd))}. Build it again."
            )
        for file in files:
            pack._read(file)
        return pack

    @property
    def tier(self) -> Tier:
        return self.manifest.tier

    @property
    def digest(self) -> str:
        """The content address: SHA-256 of the manifest, which holds every file's hash."""
        return hashlib.sha256(self.manifest.to_bytes()).hexdigest()

    @property
    def groups(self) -> tuple[str, ...]:
        """The groups that the pack was built for. A group that generates its items has no files."""
        return self.manifest.groups

    @property
    def stand_ins(self) -> list[str]:
        """A line for each file whose rows are not from the kind of source that it is named for."""
        return [
            f"{name}: {file.source.name} stands in for {file.source.stands_in_for}"
            for name, file in self.manifest.files.items()
            if file.source.stands_in_for and not name.startswith("mirror/")
        ]

    @property
    def notes(self) -> list[str]:
        """A line for each file that kept its public rows or skipped some of its source's rows."""
        return [f"{name}: {file.note}" for name, file in self.manifest.files.items() if file.note]

    @property
    def row_counts(self) -> dict[str, int]:
        """The number of rows in each file, by a name such as `g2/piqa.jsonl`."""
        return {name: file.rows for name, file in self.manifest.files.items()}

    def items(self, task: Task) -> list[Item]:
        return self._read(task.file)

    def public_twin(self, task: Task) -> list[Item]:
        """Returns the public rows that the contamination check pairs with a task, if any."""
        return self._read(task.public_file) if self._has_public_side(task) else []

    def _has_public_side(self, task: Task) -> bool:
        is_private = self.tier == "private" and task.group in self.groups
        return is_private and task.privacy == "drawn_and_public"

    def _read(self, name: str) -> list[Item]:
        """Reads a file and checks its hash each time, so an exam always matches the digest."""
        path, listed = self.path / name, self.manifest.files.get(name)
        if listed is None:
            raise PrismError(f"The pack {self.path} was built without {name}.")
        try:
            data = path.read_bytes()
        except OSError as error:
            raise PrismError(f"Cannot read the pack file {path}: {error.strerror}.") from error
        if hashlib.sha256(data).hexdigest() != listed.sha256:
            raise PrismError(f"{path} does not match the SHA-256 in its manifest. Build it again.")
        lines = data.splitlines()
        if not 1 <= len(lines) <= MAX_ROWS:
            raise PrismError(f"{path} has {len(lines)} rows; a pack file holds 1 to {MAX_ROWS}.")
        if len(lines) != listed.rows:
            raise PrismError(f"{path} has {len(lines)} rows, but its manifest says {listed.rows}.")
        items = [_parse(line, f"{path}, line {number}") for number, line in enumerate(lines, 1)]
        if len({item.row for item in items}) != len(items):
            raise PrismError(f"{path} holds the same source row twice.")
        return items


def is_pack(path: Path) -> bool:
    """Returns whether the folder has a pack's manifest. Its files may still be damaged."""
    try:
        _read_manifest(path)
    except PrismError:
        return False
    return True


def hub_commits(path: Path) -> dict[str, str]:
    """Returns the commit at which a pack read each Hub repository. It reads only the manifest."""
    sources = (file.source for file in _read_manifest(path).files.values())
    return {source.name: source.revision for source in sources if source.revision}


def check_replaceable(out: Path) -> None:
    """Refuse a destination unless replacing it would lose nothing but a pack."""
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if not is_pack(out):
        raise PrismError(f"{out} exists and is neither empty nor a pack. Choose another --out.")
    ours = {out / name for name in (_MANIFEST, *_read_manifest(out).files)}
    ours |= {parent for path in ours for parent in path.parents}
    if strays := sorted(set(out.rglob("*")) - ours):
        raise PrismError(f"{strays[0]} is no part of the pack there. Move it, or change --out.")


def write_pack(
    out: Path, tier: Tier, groups: Sequence[str], contents: Mapping[str, Contents]
) -> None:
    """Assemble the pack beside `out` and rename it in, so no reader meets half of one."""
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        new.mkdir()
        manifest = Manifest(
            tier=tier,
            protocol=PROTOCOL,
            groups=tuple(group for group in GROUPS if group in groups),
            files={name: _write_file(new / name, file) for name, file in contents.items()},
        )
        (new / _MANIFEST).write_bytes(manifest.to_bytes())
        check_replaceable(out)
        try:
            if out.exists():
                out.rename(old)
            new.rename(out)
        finally:
            if old.exists() and not out.exists():
                old.rename(out)


def _write_file(path: Path, contents: Contents) -> PackFile:
    data = "".join(f"{item.model_dump_json()}\n" for item in contents.items).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    sha256 = hashlib.sha256(data).hexdigest()
    return PackFile(
        source=contents.source, rows=len(contents.items), sha256=sha256, note=contents.note
    )


def _read_manifest(folder: Path) -> Manifest:
    path = folder / _MANIFEST
    try:
        return Manifest.model_validate_json(path.read_bytes())
    except OSError as error:
        raise PrismError(
            f"{folder} is not a pack ({_MANIFEST}: {error.strerror}). "
            "Make one with `prism pack build`."
        ) from error
    except ValidationError as error:
        raise PrismError(f"{path} is not a format 1 pack manifest: {explain(error)}.") from error


def _parse(line: bytes, place: str) -> Item:
    try:
        return ITEM.validate_json(line)
    except ValidationError as error:
        raise PrismError(f"{place}: {explain(error)}.") from None  # the cause quotes the answer
