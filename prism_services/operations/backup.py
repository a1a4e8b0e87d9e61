"""Saves a running deployment as a tar file, which restores onto either kind of database."""

import contextlib
import io
import os
import re
import shutil
import tarfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from prism_core.archive_members import kind_of
from prism_core.errors import PrismError
from prism_resources.checkpoints import BadArtifact, pruned_at, read_index
from prism_resources.deployment import Deployment
from prism_resources.files import atomic_path, sync
from prism_resources.home import Home
from prism_resources.runs import Run
from prism_resources.store import Store
from prism_resources.store.database import check_empty, copy_rows
from prism_services.operations.backup_folder import STAMP, BackupFolder, Stamp
from prism_services.operations.snapshot import Snapshot, is_litter, snapshot
from prism_services.runs.checkpoints import verify_parked
from prism_services.runs.driver import Progress

FORMAT, STORE, ARTIFACTS = 1, "store.sqlite", "home/artifacts"


@dataclass
class Saved:
    path: Path
    new_weights_bytes: int = 0
    """What was copied into a folder's `weights/`."""
    problems: list[str] = field(default_factory=list)
    """A sentence for each checkpoint's file that was found to be missing or damaged."""


def back_up(deployment: Deployment, out: Path, *, progress: Progress = lambda _: None) -> Saved:
    """Makes the tar file `out`. If `out` is a folder, adds a backup and the new weights to it."""
    home = deployment.home
    is_inside = any(
        out.resolve().is_relative_to(p.resolve()) for p in (home.root, home.checkpoints)
    )
    if is_inside or (out.exists() and not out.is_dir()):
        raise PrismError(f"{out} exists already, or lies inside the home or the artifact folder")
    with snapshot(deployment, progress) as taken:
        if not out.is_dir():
            _pack(taken, out, Stamp(format=FORMAT), progress)
            return Saved(out)
        with (folder := BackupFolder(out)).adding() as path:
            weights = dict(_keep_weights(taken, folder, saved := Saved(path), progress))
            _pack(taken, path, Stamp(format=FORMAT, weights=weights), progress)
        return saved


def _keep_weights(
    taken: Snapshot, folder: BackupFolder, saved: Saved, progress: Progress
) -> Iterator[tuple[str, str]]:
    """Copies the weights that the folder lacks, and yields the name and hash of all that it has."""
    parked = {
        name.removeprefix("artifacts/"): path
        for name, path in taken.places.items()
        if re.fullmatch("artifacts/[0-9a-f]+/run-[0-9]+", name) and not pruned_at(path)
    }
    for done, (name, path) in enumerate(parked.items(), 1):
        progress(f"copying checkpoint {done} of {len(parked)}")
        try:
            index = read_index(path)
        except BadArtifact as error:
            saved.problems.append(f"{path}: {error}")
            continue
        for stored in (*index.shards, index.tokenizer_file):
            try:
                saved.new_weights_bytes += folder.keep(path / stored.name, stored)
                yield f"{name}/{stored.name}", stored.sha256
            except BadArtifact as error:
                saved.problems.append(f"{path}: {error}")


def _pack(taken: Snapshot, out: Path, stamp: Stamp, progress: Progress) -> None:
    with atomic_path(out) as partial:
        partial.touch(mode=0o600)
        with tarfile.open(partial, "w", dereference=True) as archive:
            document = stamp.model_dump_json(exclude_defaults=True).encode()
            (header := tarfile.TarInfo(STAMP)).size = len(document)
            archive.addfile(header, io.BytesIO(document))
            archive.add(taken.store, STORE)
            for name, path in taken.walk():
                if name.removeprefix("artifacts/") not in stamp.weights:
                    progress(f"packing {name.partition('/')[0]}: {archive.offset / 1e9:.1f} GB")
                    _add(archive, f"home/{name}", path)


def _add(archive: tarfile.TarFile, name: str, path: Path) -> None:
    """Adds a file through one descriptor, so that it may be replaced or removed meanwhile."""
    try:
        if path.is_dir():
            archive.add(path, name, recursive=False)
        elif path.is_file() or path.is_symlink():
            with path.open("rb") as file:
                archive.addfile(archive.gettarinfo(arcname=name, fileobj=file), file)
    except FileNotFoundError:
        if path.is_symlink():
            raise PrismError(f"{path} is a link to nothing, so it cannot be backed up") from None


def restore(
    deployment: Deployment, backup: Path, *, progress: Progress = lambda _: None
) -> list[str]:
    """Restores a tar file, or a folder's newest, into a new home and an empty database.

    It replaces nothing. A checkpoint that is missing or damaged stops nothing else from being
    restored, and a sentence is returned for each.
    """
    home = deployment.home
    if backup.is_dir():
        if not (backups := BackupFolder(backup).backups()):
            raise PrismError(f"{backup} holds no finished PRISM backup")
        backup = backups[-1]
    with alone(home), home.scratch() as folder:
        with deployment.store.read() as tx:
            check_empty(tx)
        _check_unused([home.checkpoints])
        with _scratch_in(home.checkpoints) as large:
            stamp = _unpack(backup, folder, large, progress)
            moves = {path: home.restored_to(path.name) for path in folder.glob("home/*")}
            _check_unused(moves.values())
            _fetch_weights(stamp, BackupFolder(backup.parent), large / ARTIFACTS, progress)
            moves |= dict.fromkeys(large.glob(ARTIFACTS), home.checkpoints)
            with contextlib.closing(Store.sqlite(folder / STORE)) as store:  # noqa: SIM117
                with store.read() as source, deployment.store.write() as target:
                    progress("copying the store")
                    copy_rows(source, target)
                    progress("writing the files to the disk")
                    for path, destination in moves.items():
                        _move(path, destination)
                    sync(home.root)
        return list(_check_checkpoints(deployment, progress))


def _check_unused(paths: Iterable[Path]) -> None:
    if taken := [str(path) for path in paths if _holds_anything(path)]:
        raise PrismError(f"restore into a new home: {', '.join(sorted(taken))} would be lost")


def _holds_anything(path: Path) -> bool:
    return not all(map(is_litter, path.iterdir())) if path.is_dir() else path.exists()


@contextlib.contextmanager
def _scratch_in(folder: Path) -> Iterator[Path]:
    """Yields a folder on the checkpoints' own disk, as the home's may be far too small for them."""
    shutil.rmtree(scratch := folder / ".staging-restore", ignore_errors=True)  # a killed restore's
    scratch.mkdir(parents=True)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _move(source: Path, destination: Path) -> None:
    if destination.exists():  # an empty folder, perhaps a volume's mount point
        moved = [Path(shutil.move(each, destination)) for each in list(source.iterdir())]
    else:
        moved = [Path(shutil.move(source, destination))]
    for top in moved:
        for path in (*top.rglob("*"), top):
            sync(path)
    sync(destination)


def _unpack(backup: Path, folder: Path, large: Path, progress: Progress) -> Stamp:
    """Unpacks the artifacts into `large`, and the rest into `folder`."""

    def members(archive: tarfile.TarFile, *, artifacts: bool) -> Iterator[tarfile.TarInfo]:
        for member in map(_plain, archive):
            if Path(member.name).is_relative_to(ARTIFACTS) == artifacts:
                what = "the checkpoints" if artifacts else "the store and the home"
                progress(f"unpacking {what}: {member.offset / 1e9:.1f} GB into the file")
                yield member

    try:
        with tarfile.open(backup) as archive:
            # Debian 12's Python has no `filter=`, so members are checked on their way in.
            archive.extraction_filter = lambda member, _: member
            archive.extractall(folder, members(archive, artifacts=False))
            _check_end(archive)
            archive.extractall(large, members(archive, artifacts=True))
        stamp = Stamp.model_validate_json((folder / STAMP).read_bytes())
    except (tarfile.TarError, EOFError, FileNotFoundError, ValueError) as error:
        raise PrismError(f"{backup} is not a whole PRISM backup: {error}") from None
    if stamp.format != FORMAT or not (folder / STORE).is_file():
        raise PrismError(
            f"{backup} is of format {stamp.format} or has no store; this PRISM reads {FORMAT}"
        )
    return stamp


def _check_end(archive: tarfile.TarFile) -> None:
    """Raises EOFError unless the end marker follows, as `tarfile` stops quietly at a bad header."""
    assert archive.fileobj is not None
    archive.fileobj.seek(archive.offset)
    if archive.fileobj.read(2 * tarfile.BLOCKSIZE) != bytes(2 * tarfile.BLOCKSIZE):
        raise EOFError(f"it is cut short or damaged at byte {archive.offset:,}")


def _fetch_weights(stamp: Stamp, folder: BackupFolder, into: Path, progress: Progress) -> None:
    if stamp.weights and not (kept := folder.root / "weights").is_dir():
        raise PrismError(
            f"this backup's weights belong in {kept}, which is missing. To restore without them, "
            "make that folder"
        )
    for done, (name, sha256) in enumerate(stamp.weights.items(), 1):
        progress(f"copying file {done} of {len(stamp.weights)} of the checkpoints")
        with contextlib.suppress(FileNotFoundError):  # the check of the checkpoints names it
            shutil.copyfile(folder.weights(sha256), into / name)


def _check_checkpoints(deployment: Deployment, progress: Progress) -> Iterator[str]:
    home = deployment.home
    with deployment.store.read() as tx:
        runs = [run for row in tx.submissions.newest() for run in tx.runs.of(row.id)]
    runs = [run for run in runs if _should_be_parked(home, run)]
    for done, run in enumerate(runs, 1):
        progress(f"checking checkpoint {done} of {len(runs)}")
        try:
            verify_parked(home, run)
        except BadArtifact as error:
            yield f"{home.run_files(run).checkpoint}: {error}"


def _should_be_parked(home: Home, run: Run) -> bool:
    """A claim's checkpoint may never have come home, and then it has no receipt."""
    files = home.run_files(run)
    if run.checkpoint_sha256 is None or pruned_at(files.checkpoint):
        return False
    came_home = run.state == "harvested" and (run.payer == "operator" or files.receipts.exists())
    return came_home or files.checkpoint.exists()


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
