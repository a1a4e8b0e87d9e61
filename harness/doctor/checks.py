"""One function for each property of the jail. It says what it saw, or raises Unproven."""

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
from harness.protocol.proof import Probe

DANGEROUS_CALLS = (
    *("ptrace", "process_vm_readv", "mount", "setns", "bpf", "keyctl", "io_uring_setup"),
    *("shmat", "msgsnd", "semop", "mq_open", "perf_event_open"),
)


class Lacking(Unproven):
    """Runs are safe without it."""


def starts(bench: Bench) -> str:
    with bench.trying(attempts.import_packages) as trial:
        trial.answered()
    return "Python starts inside and finds its packages"


def user(bench: Bench) -> str:
    with bench.trying(attempts.do_nothing) as trial:
        trial.answered()
    if trial.user == 0:
        raise Unproven("seen from outside, the program is root")
    return f"seen from outside, the program is user {trial.user}"


def privileges(bench: Bench) -> str:
    with bench.trying(attempts.use_privileges) as trial:
        trial.require_blocked()
    if bench.is_second:
        with bench.trying(attempts.call_kernel, *DANGEROUS_CALLS) as trial:
            trial.require_blocked()
    return "no capabilities, no new privileges, no nested user namespace"


def network(bench: Bench) -> str:
    if bench.is_second:
        return _brokered_sockets(bench)
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        bench.trying(attempts.connect, listener.getsockname()[1]) as trial,
    ):
        trial.require_blocked()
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
            with bench.trying(attempts.open_sockets, port, name, path) as trial:
                trial.require_blocked()
    finally:
        path.unlink(missing_ok=True)
    return "only its own listeners; the host's are out of reach"


def loopback(bench: Bench) -> str:
    with bench.trying(attempts.talk_to_itself) as trial:
        heard = trial.answered()
    if heard != ["AF_INET", "AF_UNIX"]:
        raise Unproven(f"its own listeners heard {heard}")
    return "its processes reach one another, as process groups and DataLoader workers must"


def _unreadable(bench: Bench) -> str:
    with tempfile.NamedTemporaryFile(prefix="prism-doctor-", dir="/tmp") as planted:
        mode = 0o644 if bench.kind == "seccomp+landlock" else 0o640
        Path(planted.name).chmod(mode)
        with bench.trying(attempts.read, planted.name) as trial:
            trial.require_blocked()
    return f"a file planted on the host with mode {mode:o} cannot be read"


def files(bench: Bench) -> str:
    if bench.is_second:
        return _unreadable(bench)
    with (
        tempfile.NamedTemporaryFile(prefix="prism-doctor-") as planted,
        bench.trying(attempts.look_for, Path(planted.name).resolve()) as trial,
    ):
        trial.require_blocked()
    return "a file planted on the host is out of sight"


def read_only(bench: Bench) -> str:
    guard = "permissions" if bench.is_second else "mounts"
    with bench.trying(attempts.write_to_system, guard) as trial:
        trial.require_blocked()
    return "the system, Python and the harness are read-only"


def leftovers(bench: Bench) -> str:
    with bench.trying(attempts.leave_notes, f"prism-doctor-{secrets.token_hex(8)}") as trial:
        notes = trial.answered()
    try:
        with bench.trying(attempts.find_notes, *notes) as trial:
            trial.require_blocked()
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
    with bench.trying(attempts.multiply) as trial:
        version, *gpus = trial.answered()
    if len(gpus) < bench.gpus:
        raise Unproven(f"torch {version} can use {len(gpus)} GPUs, and a run needs {bench.gpus}")
    if not gpus and gpu_mounts():
        raise Lacking(f"torch {version} imports, but sees none of this host's GPUs")
    return f"torch {version} imports; GPUs that multiply matrices: {', '.join(gpus) or 'none'}"
