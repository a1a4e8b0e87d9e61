"""Installs the packages that a patch asks for.

Installing runs the packages' own build code, so it gets a jail that sees the tree and no data, and
can reach only the package index. The jail streams the installed files out. The examiner writes
every file itself, so none is a link or a device, and it imports none of them.
"""

import codecs
import hashlib
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness.corpus import file_sha256
from harness.examiner.heartbeat import Heartbeat
from harness.examiner.install.index_proxy import IndexProxy
from harness.examiner.install.package_list import PackageList
from harness.examiner.session import Session, start_session
from harness.protocol import claims
from harness.protocol.layout import RunFolder
from harness.protocol.order import Order, Phase, Submitted
from harness.protocol.report import Dependencies, RunFailed

MAX_ENTRIES = 200_000
"""The most files and folders, together, that an install may hold."""
MAX_DEPTH = 32
MAX_NAME_BYTES = 255
MAX_PATH_BYTES = 1024


@dataclass(frozen=True)
class Packages:
    files: int
    size: int
    sha256: str
    """The hash of each file's path and SHA-256, both ended by a NUL, in the order of the paths."""


def install_dependencies(
    folder: RunFolder, order: Order, phase: Phase, heartbeat: Heartbeat
) -> Dependencies | None:
    """Fill `folder.dependencies`, wholly or not at all. Return None if nothing was asked for."""
    if not isinstance(order.subject, Submitted) or (manifest := order.subject.dependencies) is None:
        return None
    text = _read_manifest(folder.tree / manifest)
    if all(line.lstrip().startswith("#") for line in text.splitlines() if line.strip()):
        return None

    heartbeat.detail = f"installing from {manifest}"
    shutil.rmtree(folder.dependencies, ignore_errors=True)
    folder.scratch.mkdir(exist_ok=True)
    limit_bytes = order.limits.dependency_bytes
    listed = PackageList(order.subject.packages) if order.subject.packages else None
    proxy = IndexProxy(order.package_index, limit_bytes=limit_bytes, packages=listed)
    with tempfile.TemporaryDirectory(dir=folder.scratch) as scratch:
        staged = Path(scratch, "packages")
        try:
            with (
                proxy.serving() as address,
                start_session(
                    folder, order, phase, {"index": address}, module="harness.runner.install"
                ) as session,
            ):
                session.wait_until_ready()
                session.enter("install_deps", order.timeouts.install_s)
                session.send("install", {"manifest": manifest, "text": text})
                packages = receive_packages(session, staged, limit_bytes=limit_bytes)
        except RunFailed as failed:
            _check_downloads(proxy)
            if proxy.outage:
                raise RunFailed("index", "index_unavailable", proxy.outage) from failed
            _check_list(listed)
            raise
        _check_downloads(proxy)  # an install may have made do without what it was refused
        _check_list(listed)
        staged.rename(folder.dependencies)
    return Dependencies(
        manifest=manifest,
        downloads=proxy.downloads,
        installed_files=packages.files,
        installed_bytes=packages.size,
        installed_sha256=packages.sha256,
    )


def _check_downloads(proxy: IndexProxy) -> None:
    if proxy.excess:
        raise RunFailed("install_deps", "download_limit", proxy.excess)


def _check_list(listed: PackageList | None) -> None:
    if listed and (breach := listed.breach()):
        raise RunFailed("install_deps", *breach)


def _read_manifest(path: Path) -> str:
    """Decode a dependency file from UTF-8 or UTF-16. A file that the patch deleted is empty."""
    data = path.read_bytes() if path.is_file() else b""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")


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
                file.writelines(session.chunks(claim.size))
        except FileExistsError:
            message = f"{claim.path!r} clashes with a file or folder that is already installed"
            raise session.failure("bad_path", message) from None
        hashes[claim.path] = file_sha256(path)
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
