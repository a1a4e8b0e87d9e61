"""Sets up a seccomp jail: its user, its folder, and the commands that confine and reap it."""

import contextlib
import fcntl
import grp
import json
import os
import pwd
import resource
import secrets
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import psutil

import harness
from harness.jail.bubblewrap import BUSES, CPU_SLACK_S, SYSTEM_EXTRAS, SYSTEM_FOLDERS, Mount, NoJail
from harness.jail.seccomp_jail import landlock, reaper, world_writable
from harness.jail.seccomp_jail.confine import Terms
from harness.jail.seccomp_jail.link_inputs import link_inputs, make_folder, show_python
from harness.protocol.order import Limits
from harness.protocol.report import JailKind

SECCOMP_JAILS = ("seccomp", "seccomp+landlock")
CONFIGURATION = "/etc"
"""Readable as a whole, because libraries fail on a file there that they see but cannot open."""
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
NO_DATAGRAMS = {"NCCL_CUMEM_ENABLE": "0", "NCCL_CUMEM_HOST_ENABLE": "0"}
"""NCCL would pass its memory handles over Unix datagrams, which this jail refuses."""
PLACES_FILE = "places.json"
REAPER_ENVIRONMENT = {"PYTHONPATH": str(Path(harness.__file__).parent.parent)}


def best_kind() -> JailKind:
    return "seccomp+landlock" if sys.platform == "linux" and landlock.is_available() else "seccomp"


def close_to_others(run_folder: Path) -> None:
    """Close a run's folder to other users. The jail changes the mode of no other host file."""
    run_folder.chmod(run_folder.stat().st_mode & 0o7700)


class SeccompJail:
    """A fresh user and its folder. Raises NoJail where the host cannot provide them."""

    def __init__(self, kind: JailKind, hidden: Sequence[Path]) -> None:
        if os.geteuid() != 0:
            raise NoJail("the seccomp jail needs root, to give each jail a user of its own")
        self._landlock = kind == "seccomp+landlock"
        self._hidden = [path.resolve() for path in hidden if path.exists()]
        self.places = (
            world_writable.find_places(world_writable.SHARED_MEMORY)
            if self._landlock
            else world_writable.all_places()
        )
        with _or_no_jail():
            _clear_abandoned()
            self.user = _take_user(self.places)
            self.folder = reaper.jail_folder(self.user)
            self._lock = os.open(self.folder, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            (self.folder / PLACES_FILE).write_text(json.dumps(self.places))
            self.workdir = self.folder / "tmp/prism_eval"
            for folder in (self.workdir.parent, self.workdir):
                make_folder(folder)
                os.chown(folder, self.user, self.user)
            os.chown(self.folder, 0, self.user)
            self.folder.chmod(0o750)
            self.python = show_python(self.folder / "python", self._hidden)

    def share(self, host: Path, inside: Path) -> Path:
        shown = self.folder / inside.relative_to("/")
        with _or_no_jail():
            link_inputs(host, shown)
        return shown

    def confining(
        self,
        command: Sequence[str],
        *,
        environment: Mapping[str, str],
        gpus: Sequence[Mount],
        limits: Limits,
        broker: int,
    ) -> list[str]:
        """Wrap `command` so that it runs as this jail's user."""
        names = {"USER": "jail", "LOGNAME": "jail"}  # it has no entry in /etc/passwd
        environment = {**environment, **names, **NO_DATAGRAMS, "TMPDIR": str(self.workdir.parent)}
        if self.python.libraries:
            paths = (environment.get("LD_LIBRARY_PATH"), str(self.python.libraries))
            environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, paths))
        terms = Terms(
            user=self.user,
            command=list(command),
            environment=environment,
            workdir=str(self.workdir),
            rlimits=[
                (resource.RLIMIT_NPROC, limits.processes),
                (resource.RLIMIT_CPU, limits.cpu_seconds + CPU_SLACK_S),
                (resource.RLIMIT_FSIZE, limits.disk_bytes),
                (resource.RLIMIT_CORE, 0),
            ],
            grants=self._grants(gpus) if self._landlock else None,
            secrets=[str(path) for path in (self._witnesses() if self._landlock else self._hidden)],
            broker=broker,
        )
        path = self.folder / "terms.json"
        path.touch(0o600)
        path.write_text(json.dumps(terms))
        return _as_root("confine", path)

    def guarding(self, command: Sequence[str]) -> list[str]:
        """Wrap `command` in the reaper, which cleans up when it or this process ends."""
        return _as_root("reaper", os.getpid(), self.user, json.dumps(self.places), *command)

    def kill(self) -> None:
        _kill(_processes(self.user))

    def remove(self) -> None:
        """Remove the jail's processes and files, if the reaper was killed or never started."""
        if os.fstat(self._lock).st_nlink:
            _clear(self.user, self.places)
        os.close(self._lock)

    def _system(self) -> list[Path]:
        paths = [*map(Path, (*SYSTEM_FOLDERS, *SYSTEM_EXTRAS, CONFIGURATION)), *self.python.folders]
        return sorted({path.resolve() for path in paths if path.exists()})

    def _grants(self, gpus: Sequence[Mount]) -> list[tuple[str, int]]:
        buses = filter(Path.exists, BUSES)  # gloo fails on one that it can see but not list
        devices = [*DEVICES, *(str(mount.host) for mount in gpus if mount.device)]
        roots = [*self._system(), *buses, self.folder]
        return [
            *(grant for root in roots for grant in landlock.readable(root, self._hidden)),
            # CUDA names its threads by writing beneath /proc.
            *((path, landlock.EDIT) for path in (*devices, "/proc") if Path(path).exists()),
            *((path, landlock.EVERYTHING) for path in (str(self.workdir.parent), *self.places)),
        ]

    def _witnesses(self) -> Iterator[Path]:
        """Yield a file of each secret to try, since Landlock lets any folder be entered."""
        system = self._system()
        for secret in self._hidden:
            shown = [root for root in system if root != secret and root.is_relative_to(secret)]
            files = (Path(folder, name) for folder, _, names in os.walk(secret) for name in names)
            for file in files if secret.is_dir() else [secret]:
                if not file.is_symlink() and not any(map(file.is_relative_to, shown)):
                    yield file
                    break


def _as_root(module: str, *arguments: object) -> list[str]:
    return [sys.executable, "-P", "-S", "-B", "-m", f"{__package__}.{module}", *map(str, arguments)]


@contextlib.contextmanager
def _or_no_jail() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NoJail(f"the jail's folder could not be laid out: {error}") from None


def _take_user(places: Sequence[str]) -> int:
    """Reserve a user id that has no name, process or file, by making its folder."""
    named = {each.pw_uid for each in pwd.getpwall()} | {each.gr_gid for each in grp.getgrall()}
    for _ in range(100):
        user = secrets.choice(world_writable.USERS)
        if user not in named and not _processes(user) and not reaper.belongings(user, places):
            with contextlib.suppress(FileExistsError):
                reaper.jail_folder(user).mkdir(0o700)
                return user
    raise NoJail("no user id is free for a jail")


def _processes(user: int) -> list[psutil.Process]:
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.uids().real == user and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def _kill(processes: Sequence[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def _clear(user: int, places: Sequence[str]) -> None:
    while processes := _processes(user):
        _kill(processes)
    reaper.clear(user, places)


def _clear_abandoned() -> None:
    """Remove the jails of examiners that were killed together with their reapers."""
    for folder in reaper.JAILS_ROOT.glob(f"{reaper.PREFIX}5????"):
        with contextlib.suppress(OSError, ValueError), contextlib.ExitStack() as stack:
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, lock)
            if os.fstat(lock).st_uid == 0:  # a jail may have made one that only looks like ours
                places = json.loads((folder / PLACES_FILE).read_text())
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _clear(int(folder.name.removeprefix(reaper.PREFIX)), places)
