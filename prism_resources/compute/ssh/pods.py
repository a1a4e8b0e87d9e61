"""Keeps pods as folders on one SSH host, each an unpacked shipment.

`SshCompute` is the `ssh` backend, for a machine of the operator's own. The `lium` backend uses its
base class, `SshPods`, on each machine that it rents.
"""

import contextlib
import re
import secrets
import shutil
from pathlib import Path
from shlex import quote

from pydantic import ValidationError

from harness.protocol.order import Phase
from harness.protocol.report import Status
from prism_core.errors import OperatorFault
from prism_resources.compute import MAX_RESULT_BYTES, Compute, PodState, TooLarge
from prism_resources.compute.shipment import write_shipment
from prism_resources.compute.ssh.link import SLICE, Address, SshHost, connect, printable
from prism_resources.files import atomic_path
from prism_resources.settings import Settings

TARGET = r"(\w[\w.-]*)@(\w[\w.-]*|\[[0-9a-fA-F:]+\])(?::([0-9]{1,5}))?"
NAME = r"\w[\w.-]*"
MAX_WORDS_CHARS = 8000
START = """cd {pod} || exit
exec 9>>{phase}.lock
until [ -e {phase}.pid ]; do
  flock -n -E 75 9
  case $? in 0) ;; 75) sleep 0.1; continue ;; *) exit 1 ;; esac
  [ -e {phase}.pid ] && break
  touch {phase}.pid || exit
  setsid sh bootstrap.sh {phase} >>bootstrap.log 2>&1 </dev/null &
  echo $! >{phase}.pid
done"""
# The lock is tried before the status is read, or a phase just ending would look lost.
POLL = """cd {pod} 2>/dev/null || {{ echo absent; exit; }}
if [ -e {phase}.lock ] && ! flock -n -s {phase}.lock true; then echo alive; else echo ended; fi
status=run/results/{phase}.status.json
if [ -f $status ]; then cat $status; fi"""
FETCH = """cd {pod}/run 2>/dev/null && [ -f {name} ] || exit 0
[ "$(realpath {name})" = "$(pwd -P)"/{name} ] || exit 0
exec <{name}
size=$(stat -L -c %s /dev/stdin) && echo $size && head -c $size"""
RELEASE = """for phase in {pod}/train {pod}/exam; do
  if [ -e $phase.lock ] && ! flock -n -s $phase.lock true; then
    kill -s KILL -- -$(cat $phase.pid)
    flock -w 60 -s $phase.lock true || {{ echo "$phase does not end" >&2; exit 1; }}
  fi
done
rm -rf {pod} {staging}* || {{ chmod -R u+rwX {pod}; rm -rf {pod} {staging}*; }}"""


def parse_target(target: str) -> Address:
    match = re.fullmatch(TARGET, target.strip())
    if match is None or not 0 < (port := int(match[3] or 22)) < 1 << 16:
        raise OperatorFault("PRISM_SSH_TARGET must be `user@host` or `user@host:port`")
    return Address(match[1], match[2].strip("[]"), port)


class SshPods:
    """Acts on a host's pods, with one connection for each call.

    A phase holds its lock file while it runs. Its pid file stays, to show that it was started.
    """

    def __init__(self, settings: Settings, host: SshHost, *, folder: str) -> None:
        self._settings, self._host = settings, host
        self._root = quote(f"{settings.pod_root}/{_checked(folder)}")

    def reachable(self) -> bool:
        try:
            self._run("true")
        except OperatorFault:
            return False
        return True

    def gpus(self) -> list[str]:
        """Returns a line of `nvidia-smi -L` for each GPU, or none if that command fails."""
        listing = self._run("nvidia-smi -L || true").decode(errors="replace")
        return [printable(line)[:200] for line in listing.splitlines() if line.startswith("GPU ")]

    def provide(self, pod_id: str, inputs: Path) -> None:
        pod, staging = self._pod(pod_id), self._staging(pod_id) + secrets.token_hex(8)
        with connect(self._host) as link:
            if link.run(f"[ ! -d {pod} ] || echo there"):
                return
            link.send(
                f"mkdir -p {self._root} && mkdir -m 700 {staging} &&"
                f" tar -xpf - --no-same-owner -C {staging} || {{ rm -rf {staging}; exit 1; }}",
                lambda out: write_shipment(self._settings, inputs, out),
            )
            link.run(f"mv -T {staging} {pod} || {{ rm -rf {staging}; [ -d {pod} ]; }}")

    def put_exam(self, pod_id: str, exam: Path) -> None:
        run = f"{self._pod(pod_id)}/run"
        partial = f"{run}/.exam-{secrets.token_hex(8)}"
        with exam.open("rb") as source, connect(self._host) as link:
            link.send(f"cat >{partial}", lambda out: shutil.copyfileobj(source, out))
            link.run(f"mv {partial} {run}/exam.json")

    def start(self, pod_id: str, phase: Phase) -> None:
        self._run(START.format(pod=self._pod(pod_id), phase=phase))

    def poll(self, pod_id: str, phase: Phase) -> PodState:
        reply = self._run(POLL.format(pod=self._pod(pod_id), phase=phase))
        life, _, document = reply.partition(b"\n")
        if life == b"absent":
            return PodState.lost(f"{self._host.address} has no pod {pod_id}")
        status = _parse_status(document, pod_id) if document else None
        if state := PodState.of_examiner(status, is_alive=life == b"alive"):
            return state
        if life != b"ended":
            raise OperatorFault(f"pod {pod_id} did not say whether it runs")
        return PodState.lost("the examiner is gone and left no result")

    def fetch(
        self, pod_id: str, name: str, destination: Path, *, max_bytes: int = MAX_RESULT_BYTES
    ) -> bool:
        path = quote("/".join(map(_checked, name.split("/"))))
        script = FETCH.format(pod=self._pod(pod_id), name=path)
        # The file is moved into place last, once the command is known to have ended well.
        with (
            contextlib.ExitStack() as kept,
            connect(self._host) as link,
            link.output(script) as source,
        ):
            if not (header := source.readline(32)):
                return False
            if not header.strip().isdigit():
                raise OperatorFault(f"pod {pod_id} gave no size for {name}")
            if (left := int(header)) > max_bytes:
                raise TooLarge(f"{name} on pod {pod_id} is over {max_bytes:,} bytes")
            with kept.enter_context(atomic_path(destination)).open("wb") as file:
                while left and (data := source.read(min(left, SLICE))):
                    left -= file.write(data)
            if left:
                raise OperatorFault(f"{name} from pod {pod_id} was cut short")
        return True

    def release(self, pod_id: str) -> None:
        self._run(RELEASE.format(pod=self._pod(pod_id), staging=self._staging(pod_id)))

    def pods(self) -> list[str]:
        names = self._run(f"[ ! -d {self._root} ] || ls {self._root}").decode(errors="replace")
        return sorted(name for name in names.splitlines() if re.fullmatch(NAME, name, re.ASCII))

    def _pod(self, pod_id: str) -> str:
        return f"{self._root}/{_checked(pod_id)}"

    def _staging(self, pod_id: str) -> str:
        return f"{self._root}/.{_checked(pod_id)}+"

    def _run(self, script: str) -> bytes:
        with connect(self._host) as link:
            return link.run(script)


def _checked(name: str) -> str:
    if not re.fullmatch(NAME, name, re.ASCII):
        raise OperatorFault(f"{name!r} is not a plain name for a pod or one of its files")
    return name


def _parse_status(document: bytes, pod_id: str) -> Status:
    try:
        status = Status.model_validate_json(document)
    except ValidationError:
        raise OperatorFault(f"the status file of pod {pod_id} is malformed") from None
    if (status.state == "failed") != (status.failure is not None):
        raise OperatorFault(f"the status file of pod {pod_id} contradicts itself")
    failure = status.failure and status.failure.model_copy(
        update={
            "reason": printable(status.failure.reason[:64]),
            "message": status.failure.message[:MAX_WORDS_CHARS].replace("\0", ""),
        }
    )
    return status.model_copy(update={"detail": printable(status.detail[:500]), "failure": failure})


class SshCompute(SshPods, Compute):
    name = "ssh"

    def __init__(self, settings: Settings, state: Path, key_file: Path, *, folder: str) -> None:
        address = parse_target(settings.ssh_target or "")
        pinned = state / f"{address.host}-{address.port}.pub"
        host = SshHost(address, key_file, pinned, settings.ssh_host_key)
        super().__init__(settings, host, folder=folder)

    def rent(self, pod_id: str) -> None:
        """Does nothing, because the machine is there already."""

    def boot(self, pod_id: str) -> PodState:
        self._run("true")
        return PodState("done", "ready")

    def rental(self, pod_id: str) -> None:
        """Returns None, because nothing is rented."""
