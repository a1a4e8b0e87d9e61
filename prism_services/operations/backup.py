"""Saves a home and its store as one tar file, which restores onto either kind of database."""

import contextlib
import json
import os
import shutil
import tarfile
from collections.abc import Iterator
from pathlib import Path

from prism_core.archive_members import kind_of
from prism_core.errors import PrismError
from prism_resources.deployment import Deployment
from prism_resources.files import atomic_path
from prism_resources.home import Home
from prism_resources.store import Store
from prism_resources.store.database import check_empty, copy_rows
from prism_services.runs.driver import Progress

FORMAT, STAMP, STORE = 1, "prism-backup.json", "store.sqlite"


def back_up(deployment: Deployment, out: Path, *, progress: Progress = lambda _: None) -> None:
    if out.exists() or out.resolve().is_relative_to(deployment.home.root):
        raise PrismError(f"{out} exists already, or lies inside the home")
    with alone(deployment.home), atomic_path(out) as partial:
        progress("copying the store")
        stamp, copy = partial.with_name(STAMP), partial.with_name(STORE)
        with contextlib.closing(Store.sqlite(copy)) as store:  # noqa: SIM117
            with deployment.store.read() as source, store.write() as target:
                copy_rows(source, target)
        stamp.write_text(json.dumps({"format": FORMAT}))
        partial.touch(mode=0o600)
        with tarfile.open(partial, "w", dereference=True) as archive:
            archive.add(stamp, STAMP)
            archive.add(copy, STORE)
            for name, path in sorted(deployment.home.backed_up().items()):
                progress(f"packing {name}")
                archive.add(path, f"home/{name}")


def restore(deployment: Deployment, backup: Path, *, progress: Progress = lambda _: None) -> None:
    """Restores a backup into a new home and an empty database. It replaces nothing."""
    with alone(deployment.home), deployment.home.scratch() as folder:
        with deployment.store.read() as tx:
            check_empty(tx)
        progress(f"unpacking {backup}")
        _unpack(backup, folder)
        moves = {path: deployment.home.restored_to(path.name) for path in folder.glob("home/*")}
        if taken := [str(path) for path in moves.values() if _holds_anything(path)]:
            raise PrismError(f"restore into a new home: {', '.join(sorted(taken))} would be lost")
        with contextlib.closing(Store.sqlite(folder / STORE)) as store:  # noqa: SIM117
            with store.read() as source, deployment.store.write() as target:
                progress("copying the store")
                copy_rows(source, target)
                for path, destination in moves.items():
                    if destination.exists():  # an empty folder, perhaps a volume's mount point
                        for each in list(path.iterdir()):
                            shutil.move(each, destination)
                    else:
                        shutil.move(path, destination)


def _holds_anything(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.exists()


def _unpack(backup: Path, folder: Path) -> None:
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


def _plain(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Files and folders only, inside the folder, with the modes that they had."""
    if (kind := kind_of(member)) == "escaping":
        raise ValueError(f"{member.name} leads outside the backup")
    if kind not in ("file", "folder"):
        raise ValueError(f"{member.name} is neither a file nor a folder")
    member.mode &= 0o777
    member.uid, member.gid, member.uname, member.gname = os.geteuid(), os.getegid(), "", ""
    return member


@contextlib.contextmanager
def alone(home: Home) -> Iterator[None]:
    """Keeps `prism up` out, for work that rows and files must not change under."""
    try:
        held = home.lock("scheduler", timeout_s=0).acquire()
    except TimeoutError:
        raise PrismError("stop `prism up` first; runs on pods carry on meanwhile") from None
    with held:
        yield
