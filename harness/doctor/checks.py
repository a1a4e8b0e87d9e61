"""Checks the properties of a jail. Each check returns what it saw, or raises Unproven."""

import secrets
import select
import socket
import tempfile
from pathlib import Path

from harness.doctor import attempts
from harness.doctor.bench import Bench, Unproven
from harness.jail.bubblewrap import gpu_mounts
from harness.jail.trace import can_trace
from harness.jail.watch import MIB
from harness.protocol.order import Limits
from harness.protocol.report import Probe

DANGEROUS_CALLS = (
    *("ptrace", "process_vm_readv", "mount", "setns", "bpf", "keyctl", "io_uring_setup"),
    *("shmat", "msgsnd", "semop", "mq_open", "perf_event_open"),
)


class Lacking(Unproven):
    """The host lacks something that runs are safe without, so the doctor only warns."""


def starts(bench: Bench) -> str:
    bench.run(attempts.import_packages)
    return "Python starts inside and finds its packages"


def user(bench: Bench) -> str:
    with bench.trying(attempts.do_nothing) as trial:
        trial.answered()
    if trial.user == 0:
        raise Unproven("seen from outside, the program is root")
    return f"seen from outside, the program is user {trial.user}"


def privileges(bench: Bench) -> str:
    bench.require_blocked(attempts.use_privileges)
    if bench.is_seccomp:
        bench.require_blocked(attempts.call_kernel, *DANGEROUS_CALLS)
    return "no capabilities, no new privileges, no nested user namespace"


def network(bench: Bench) -> str:
    if bench.is_seccomp:
        return _brokered_sockets(bench)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        bench.require_blocked(attempts.connect, listener.getsockname()[1])
    return "only its own loopback; a listener on the host's is out of reach"


def _brokered_sockets(bench: Bench) -> str:
    name = f"prism-doctor-{secrets.token_hex(8)}"
    path = Path("/tmp", name)
    try:
        with (
            socket.create_server(("127.0.0.1", 0)) as listener,
            socket.create_server(f"\0{name}", family=socket.AF_UNIX),
            socket.create_server(str(path), family=socket.AF_UNIX),
        ):
            path.chmod(0o666)
            port = listener.getsockname()[1]
            bench.require_blocked(attempts.open_sockets, port, name, path)
    finally:
        path.unlink(missing_ok=True)
    return "only its own listeners; the host's are out of reach"


def loopback(bench: Bench) -> str:
    heard = bench.run(attempts.talk_to_itself)
    if heard != ["AF_INET", "AF_UNIX"]:
        raise Unproven(f"its own listeners heard {heard}")
    return "its processes reach one another, as process groups and DataLoader workers must"


def files(bench: Bench) -> str:
    if bench.is_seccomp:
        return _unreadable(bench)
    with tempfile.NamedTemporaryFile(prefix="prism-doctor-") as planted:
        bench.require_blocked(attempts.look_for, Path(planted.name).resolve())
    return "a file planted on the host is out of sight"


def _unreadable(bench: Bench) -> str:
    with tempfile.NamedTemporaryFile(prefix="prism-doctor-", dir="/tmp") as planted:
        mode = 0o644 if bench.kind == "seccomp+landlock" else 0o640
        Path(planted.name).chmod(mode)
        bench.require_blocked(attempts.read, planted.name)
    return f"a file planted on the host with mode {mode:o} cannot be read"


def read_only(bench: Bench) -> str:
    guard = "permissions" if bench.is_seccomp else "mounts"
    bench.require_blocked(attempts.write_to_system, guard)
    return "the system, Python and the harness are read-only"


def leftovers(bench: Bench) -> str:
    notes = bench.run(attempts.leave_notes, f"prism-doctor-{secrets.token_hex(8)}")
    try:
        bench.require_blocked(attempts.find_notes, *notes)
    finally:
        for note in notes:
            Path(note).unlink(missing_ok=True)
    return f"none of {len(notes)} files that one jail left reached the next"


def memory(bench: Bench) -> str:
    limits = Limits(memory_bytes=64 * MIB)
    with bench.trying(attempts.hold_memory, 128 * MIB, limits=limits) as trial:
        trial.require_breach("memory_limit")
    how = "by a cgroup" if trial.jail.memory_guard == "cgroup" else "watched, which is best effort"
    return f"ended for passing 64 MiB: {how}"


def cpu_time(bench: Bench) -> str:
    with bench.trying(attempts.spin, 3, limits=Limits(cpu_seconds=1)) as trial:
        trial.require_breach("cpu_limit")
    return "ended for passing 1 s"


def processes(bench: Bench) -> str:
    with bench.trying(attempts.start_processes, 16, limits=Limits(processes=8)) as trial:
        trial.require_breach("process_limit")
    return "refused more than 8"


def disk(bench: Bench) -> str:
    with bench.trying(attempts.fill_disk, 8 * MIB, limits=Limits(disk_bytes=4 * MIB)) as trial:
        trial.require_breach("disk_limit")
    return "refused more than 4 MiB, in the work folder and in /dev/shm"


def log(bench: Bench) -> str:
    limits = Limits(log_bytes=4096)
    with bench.trying(attempts.flood_log, MIB, "the end", limits=limits) as trial:
        trial.answered()
        kept = trial.final_log()
    if len(kept) > limits.log_bytes or not kept.endswith("the end\n"):
        raise Unproven(f"{len(kept)} bytes were kept, which are not the last {limits.log_bytes}")
    return "of 1 MiB printed, the last 4 KiB were kept"


def survivors(bench: Bench) -> str:
    with bench.trying(attempts.leave_daemon) as trial:
        trial.answered()
        trial.jail.stop()
        hung_up, _, _ = select.select([trial.link], [], [], 1)
    if not hung_up or trial.jail.survivors:
        raise Unproven("a daemon outlived the jail")
    return f"a daemon ended with the jail; {leftovers(bench)}"


def traces(bench: Bench) -> str:
    if not can_trace():
        raise Lacking("this host cannot trace, so only the meter shows that a run was live")
    file, name, token = (secrets.token_hex(8) for _ in range(3))
    probe = Probe(file=file, host=f"{name}.invalid", token=token, canary="")
    host = "" if bench.kind == "none" else probe.host  # a real resolver must never be asked
    with bench.trying(attempts.perform_probe, file, token, host, probe=probe) as trial:
        trial.answered()
    seen = trial.jail.traces.probe_seen if trial.jail.traces else []
    if not {"file", "process"} <= {*seen}:
        raise Unproven("the probe was performed, but does not show in the traces")
    return f"the probe shows from outside: {', '.join(seen)}"


def torch(bench: Bench) -> str:
    version, *gpus = bench.run(attempts.multiply)
    if len(gpus) < bench.gpus:
        raise Unproven(f"torch {version} can use {len(gpus)} GPUs, and a run needs {bench.gpus}")
    if not gpus and gpu_mounts():
        raise Lacking(f"torch {version} imports, but sees none of this host's GPUs")
    return f"torch {version} imports; GPUs that multiply matrices: {', '.join(gpus) or 'none'}"
