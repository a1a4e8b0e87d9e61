"""Installs the packages that a patch asks for.

Installing runs the packages' own build code, so it gets a jail of its own: one that sees the tree
and no data, and whose only way out leads to the package index.
"""

import codecs
import shutil
import tempfile
from pathlib import Path

from harness.examiner.heartbeat import Heartbeat
from harness.examiner.index_proxy import IndexProxy
from harness.examiner.packages import receive_packages
from harness.examiner.session import open_session
from harness.protocol.layout import RunFolder
from harness.protocol.order import Order, Phase, Submitted
from harness.protocol.report import Dependencies, RunFailed


def install_dependencies(
    folder: RunFolder, order: Order, phase: Phase, heartbeat: Heartbeat
) -> Dependencies | None:
    """Fill `folder.dependencies`, wholly or not at all. None if nothing was asked for."""
    if not isinstance(order.subject, Submitted) or (manifest := order.subject.dependencies) is None:
        return None
    text = _read_manifest(folder.tree / manifest)
    if all(line.lstrip().startswith("#") for line in text.splitlines() if line.strip()):
        return None

    heartbeat.detail = f"installing from {manifest}"
    shutil.rmtree(folder.dependencies, ignore_errors=True)
    folder.scratch.mkdir(exist_ok=True)
    limit_bytes = order.limits.dependency_bytes
    proxy = IndexProxy(order.package_index, limit_bytes=limit_bytes)
    with tempfile.TemporaryDirectory(dir=folder.scratch) as scratch:
        staged = Path(scratch, "packages")
        try:
            with (
                proxy.serving() as address,
                open_session(
                    folder, order, phase, {"index": address}, module="harness.runner.install"
                ) as session,
            ):
                session.enter("install_deps", order.timeouts.install_s)
                session.send("install", {"manifest": manifest, "text": text})
                packages = receive_packages(session, staged, limit_bytes=limit_bytes)
        except RunFailed as failed:
            _check_downloads(proxy)
            if proxy.outage:
                raise RunFailed("index", "index_unavailable", proxy.outage) from failed
            raise
        _check_downloads(proxy)  # an install may have made do without what it was refused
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


def _read_manifest(path: Path) -> str:
    """Its text, whichever editor or shell wrote it. One that the patch deleted is empty."""
    data = path.read_bytes() if path.is_file() else b""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
