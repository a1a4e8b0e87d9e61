"""A home and its store as one tar file, which restores onto either kind of database."""

import contextlib
import json
import os
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from prism_core.errors import PrismError
from prism_resources.files import atomic_path
from prism_resources.platform import Platform
from prism_resources.store import Store
from prism_resources.store.copying import check_empty, copy_rows

FORMAT, STAMP, STORE = 1, "prism-backup.json", "store.sqlite"
LEFT_OUT = ("prism.sqlite", "dagster", "logs", "locks", "staging", "pods", "audits", "evals", ".")
"""Beginnings of names in the home: the store itself, history, and work in progress."""
Progress = Callable[[str], None]


def back_up(platform: Platform, out: Path, *, progress: Progress = lambda _: None) -> None:
    if out.exists() or out.resolve().is_relative_to(platform.home):
        raise PrismError(f"{out} exists already, or lies inside the home")
    places = {p.name: p for p in platform.home.iterdir() if not p.name.startswith(LEFT_OUT)}
    places |= {name: path for name, path in _elsewhere(platform).items() if path.exists()}
    with _alone(platform), atomic_path(out) as partial:
        progress("copying the store")
        stamp, copy = partial.with_name(STAMP), partial.with_name(STORE)
        with contextlib.closing(Store.sqlite(copy)) as store:  # noqa: SIM117
            with platform.store.read() as source, store.write() as target:
                copy_rows(source, target)
        stamp.write_text(json.dumps({"format": FORMAT}))
        partial.touch(mode=0o600)
        with tarfile.open(partial, "w", dereference=True) as archive:
            archive.add(stamp, STAMP)
            archive.add(copy, STORE)
            for name, path in sorted(places.items()):
                progress(f"packing {name}")
                archive.add(path, f"home/{name}")


def restore(platform: Platform, backup: Path, *, progress: Progress = lambda _: None) -> None:
    """Into a new home and an empty database. It replaces nothing."""
    with _alone(platform), tempfile.TemporaryDirectory(prefix=".", dir=platform.home) as scratch:
        with platform.store.read() as tx:
            check_empty(tx)
        progress(f"unpacking {backup}")
        folder = _unpacked(backup, Path(scratch))
        moves = {
            path: _elsewhere(platform).get(path.name, platform.home / path.name)
            for path in folder.glob("home/*")
        }
        if taken := [str(path) for path in moves.values() if path.exists()]:
            raise PrismError(f"restore into a new home: {', '.join(sorted(taken))} would be lost")
        with contextlib.closing(Store.sqlite(folder / STORE)) as store:  # noqa: SIM117
            with store.read() as source, platform.store.write() as target:
                progress("copying the store")
                copy_rows(source, target)
                for path, destination in moves.items():
                    shutil.move(path, destination)


def _unpacked(backup: Path, folder: Path) -> Path:
    try:
        with tarfile.open(backup) as archive:
            # Debian 12's Python has no `filter=`, so members are checked on their way in.
            archive.extraction_filter = lambda member, _: member
            archive.extractall(folder, map(_plain, archive))
        found = json.loads((folder / STAMP).read_bytes())["format"]
    except (tarfile.TarError, EOFError, FileNotFoundError, LookupError, ValueError) as error:
        raise PrismError(f"{backup} is not a whole PRISM backup: {error}") from None
    if found != FORMAT or not (folder / STORE).is_file():
        raise PrismError(
            f"{backup} is of format {found} or has no store; this PRISM reads {FORMAT}"
        )
    return folder


def _plain(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Files and folders only, inside the folder, with the modes that they had."""
    if not (member.isfile() or member.isdir()):
        raise ValueError(f"{member.name} is neither a file nor a folder")
    if member.name.startswith("/") or ".." in member.name.split("/"):
        raise ValueError(f"{member.name} leads outside the backup")
    member.mode &= 0o777
    member.uid, member.gid, member.uname, member.gname = os.geteuid(), os.getegid(), "", ""
    return member


def _elsewhere(platform: Platform) -> dict[str, Path]:
    settings = platform.settings
    named = {"artifacts": settings.artifact_dir, "vault": settings.payer_vault_dir}
    return {name: path for name, path in named.items() if path is not None}


@contextlib.contextmanager
def _alone(platform: Platform) -> Iterator[None]:
    """Rows name files, so the two are copied only while nothing adds to them."""
    try:
        held = platform.lock("scheduler", timeout_s=0).acquire()
    except TimeoutError:
        raise PrismError("stop `prism up` first; runs on pods carry on meanwhile") from None
    with held:
        yield
