"""The `local` backend: a pod is a folder on this machine, and the examiner a detached process."""

import contextlib
import fcntl
import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

import harness
from harness.protocol.layout import RunFolder
from harness.protocol.order import Host, Phase
from harness.protocol.report import JailKind, Status
from prism_resources.compute import MAX_RESULT_BYTES, Compute, PodState, TooLarge
from prism_resources.compute.shipment import write_shipment
from prism_resources.files import atomic_path
from prism_resources.settings import Settings

PASSED_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")
"""The only environment variables that the examiner gets, so that it holds no credential."""


class LocalCompute(Compute):
    """Runs pods on this machine.

    An examiner holds its phase's lock file for as long as it lives. Unlike a process id, the lock
    cannot be mistaken for another process after a reboot.
    """

    name = "local"

    def __init__(self, root: Path, *, hidden: Sequence[Path] = ()) -> None:
        self._root = root
        self._host = Host(hidden=list(hidden))

    def rent(self, pod_id: str) -> None:
        """Does nothing, because the machine is here already."""

    def boot(self, pod_id: str) -> PodState:
        return PodState("done", "ready")

    def rental(self, pod_id: str) -> None:
        """Returns None, because nothing is rented."""

    def provide(self, pod_id: str, inputs: Path) -> None:
        if not (self._root / pod_id).exists():
            with atomic_path(self._root / pod_id) as partial:
                shutil.move(inputs, partial)
                self._host.write(RunFolder(partial).host)

    def put_exam(self, pod_id: str, exam: Path) -> None:
        with atomic_path(self._folder(pod_id).exam) as partial:
            shutil.copyfile(exam, partial)

    def start(self, pod_id: str, phase: Phase) -> None:
        folder = self._folder(pod_id)
        with (folder.root / f"{phase}.lock").open("a") as lock:
            if not _try_lock(lock.fileno(), fcntl.LOCK_EX) or folder.status(phase).exists():
                return
            passed = {name: os.environ[name] for name in PASSED_VARIABLES if name in os.environ}
            with (folder.root / "examiner.log").open("ab") as log:
                examiner = subprocess.Popen(
                    self._command(folder, phase),
                    cwd="/",
                    env={**passed, "PYTHONPATH": str(Path(harness.__file__).parent.parent)},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[lock.fileno()],
                    start_new_session=True,
                )
            (folder.root / f"{phase}.pid").write_text(str(examiner.pid))
        threading.Thread(target=examiner.wait, daemon=True).start()

    def poll(self, pod_id: str, phase: Phase) -> PodState:
        folder = self._folder(pod_id)
        alive = self._is_alive(pod_id, phase)  # first, or an examiner just ending would look lost
        status = Status.read(folder.status(phase)) if folder.status(phase).exists() else None
        if state := PodState.of_examiner(status, is_alive=alive):
            return state
        log = folder.root / "examiner.log"
        last_words = log.read_text(errors="replace")[-500:].strip() if log.exists() else ""
        return PodState.lost(f"the examiner is gone and left no result. {last_words}".strip())

    def fetch(
        self, pod_id: str, name: str, destination: Path, *, max_bytes: int = MAX_RESULT_BYTES
    ) -> bool:
        source = self._folder(pod_id).root / name
        if not source.exists() or not stat.S_ISREG(source.lstat().st_mode):
            return False
        copy_result(source, destination, max_bytes, what=f"{name} on pod {pod_id}")
        return True

    def release(self, pod_id: str) -> None:
        root = self._folder(pod_id).root
        for phase in ("train", "exam"):
            if self._is_alive(pod_id, phase):
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(int((root / f"{phase}.pid").read_text()), signal.SIGKILL)
                with (root / f"{phase}.lock").open() as lock:
                    fcntl.flock(lock, fcntl.LOCK_SH)  # until it is gone; its jail dies with it
        shutil.rmtree(self._root / pod_id, ignore_errors=True)

    def pods(self) -> list[str]:
        return sorted(path.name for path in self._root.glob("[!.]*"))

    def _folder(self, pod_id: str) -> RunFolder:
        return RunFolder(self._root / pod_id)

    def _command(self, folder: RunFolder, phase: Phase) -> list[str]:
        return [sys.executable, "-P", "-m", "harness.examiner", phase, str(folder.root)]

    def _is_alive(self, pod_id: str, phase: str) -> bool:
        try:
            with (self._folder(pod_id).root / f"{phase}.lock").open() as lock:
                return not _try_lock(lock.fileno(), fcntl.LOCK_SH)
        except FileNotFoundError:
            return False


class ShippedCompute(LocalCompute):
    """Local pods that are made as remote ones are: from the shipment, by its bootstrap."""

    def __init__(
        self, settings: Settings, root: Path, *, hidden: Sequence[Path], jail: JailKind | None
    ) -> None:
        super().__init__(root)
        self._host = Host(hidden=list(hidden), jail=jail)
        self._settings = settings

    def provide(self, pod_id: str, inputs: Path) -> None:
        if not (self._root / pod_id).exists():
            with atomic_path(self._root / pod_id) as partial, tempfile.TemporaryFile() as tar:
                write_shipment(self._settings, inputs, tar, for_here=True)
                tar.seek(0)
                partial.mkdir(0o700)
                subprocess.run(["tar", "-xpf", "-", "-C", partial], stdin=tar, check=True)
                self._host.write(RunFolder(partial / "run").host)

    def _folder(self, pod_id: str) -> RunFolder:
        return RunFolder(self._root / pod_id / "run")

    def _command(self, folder: RunFolder, phase: Phase) -> list[str]:
        return ["sh", str(folder.root.parent / "bootstrap.sh"), phase]


def copy_result(source: Path, destination: Path, max_bytes: int, *, what: str) -> None:
    """Copies a pod's file that lies on this machine. Raises TooLarge before writing anything."""
    if source.stat().st_size > max_bytes:
        raise TooLarge(f"{what} is over {max_bytes:,} bytes")
    with atomic_path(destination) as partial:
        shutil.copyfile(source, partial)


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
