"""Fixes one moment of a running deployment, for a backup to copy at leisure.

The snapshot is what a power cut at that moment would have left, which every step can resume from.
The write lock is held just long enough to begin reading the store, to link the files that a later
step may delete, and to list the runs' files. Files of later runs must stay out, as a restored store
gives their ids to other runs. The rest of the home only grows, or is replaced by renaming.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from prism_resources.deployment import Deployment
from prism_resources.store import Store
from prism_resources.store.database import copy_rows
from prism_services.runs.driver import Progress

FLEETING = ("exams", "vault", "remote", "publishing", "chain.json")
LAKES = ("withheld", "lake")
BY_RUN = ("artifacts", "evidence", "traces")
"""These hold a folder for each submission, in which each run's files appear whole."""


@dataclass(frozen=True)
class Snapshot:
    store: Path
    """A SQLite file."""
    places: dict[str, Path]
    """Where to read each file or folder, by its name in a home."""

    def walk(self) -> Iterator[tuple[str, Path]]:
        for name, place in sorted(self.places.items()):
            yield from _walk(name, place)


@contextlib.contextmanager
def snapshot(deployment: Deployment, progress: Progress) -> Iterator[Snapshot]:
    """Yields a snapshot. Nothing is pruned for as long as it is in use."""
    home, store = deployment.home, deployment.store
    with home.keeping_checkpoints(progress):
        shutil.rmtree(scratch := home.backup_scratch, ignore_errors=True)  # a killed backup's
        scratch.mkdir(parents=True)
        try:
            with contextlib.ExitStack() as reading:
                progress("waiting for writes to end, then taking a snapshot")
                with home.lock("lake"):
                    with store.write():
                        source = reading.enter_context(store.read())
                        source.terms.get()  # the first query fixes what a transaction sees
                        places = home.backed_up()
                        _link(places, FLEETING, scratch)
                        _list_runs(places)
                    _link(places, LAKES, scratch)
                progress("copying the store")
                with (
                    contextlib.closing(Store.sqlite(scratch / "store")) as copy,
                    copy.write() as tx,
                ):
                    copy_rows(source, tx)
            yield Snapshot(scratch / "store", places)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _link(places: dict[str, Path], names: tuple[str, ...], scratch: Path) -> None:
    for top in filter(places.__contains__, names):
        for name, path in _walk(top, places[top]):
            with contextlib.suppress(FileNotFoundError):  # its step had been committed
                if path.is_dir():
                    (scratch / name).mkdir(mode=path.stat().st_mode | 0o700)
                else:
                    _link_file(path, scratch / name)
        places[top] = scratch / top


def _link_file(source: Path, destination: Path) -> None:
    try:
        os.link(source.resolve(), destination)
    except OSError:  # it is on another disk
        shutil.copy2(source, destination)


def _list_runs(places: dict[str, Path]) -> None:
    for top in filter(places.__contains__, BY_RUN):
        for folder in _children(places.pop(top)):
            for path in _children(folder) if folder.is_dir() else ():
                places[f"{top}/{folder.name}/{path.name}"] = path
            if not folder.is_dir():
                places[f"{top}/{folder.name}"] = folder


def _walk(name: str, path: Path) -> Iterator[tuple[str, Path]]:
    yield name, path
    if path.is_dir():
        for child in _children(path):
            yield from _walk(f"{name}/{child.name}", child)


def _children(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not is_litter(path))
    except FileNotFoundError:
        return []


def is_litter(path: Path) -> bool:
    """Returns whether the path is half written, or belongs to the file system."""
    name = path.name
    return name.startswith(".staging-") or name.endswith(".incoming") or name == "lost+found"
