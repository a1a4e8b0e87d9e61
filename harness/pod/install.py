"""Installs what an image lacks, and leaves alone what it has."""

import ctypes
import importlib.metadata
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from harness.pod import NotReady
from harness.pod.progress import Progress

APT_S, PIP_S = 300, 1800
PROGRAMS = {
    "bwrap": "bubblewrap",
    "prlimit": "util-linux",
    "setpriv": "util-linux",
    "strace": "strace",
}


class Library(NamedTuple):
    pin: str
    floor: tuple[int, ...] = ()
    """An image's own copy is kept unless it is older than this."""


FOR_THE_JAIL = {"psutil": Library("7.2.2"), "pydantic": Library("2.14.4", (2, 11))}
FOR_THE_RUN = {
    "numpy": Library("2.4.6"),
    "nvidia-ml-py": Library("13.620.70"),
    "pyarrow": Library("27.0.0", (17,)),
    "safetensors": Library("0.8.0", (0, 5)),
    "tokenizers": Library("0.23.3", (0, 21)),
    "torch": Library("2.13.0"),
    "transformers": Library("5.27.1", (5,)),
}


def attempt(command: Sequence[str], timeout_s: float, **variables: str) -> str | None:
    """None if the command succeeds, or else why not."""
    try:
        ended = subprocess.run(
            command,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            timeout=timeout_s,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    words = ended.stderr.decode(errors="replace").strip()[-2000:]
    return (words or f"it exited with {ended.returncode}") if ended.returncode else None


def install_tools(progress: Progress) -> str | None:
    """None if the jail's tools are all there afterwards, or else why not."""
    missing = {package for program, package in PROGRAMS.items() if not shutil.which(program)}
    try:
        ctypes.CDLL("libseccomp.so.2")
    except OSError:
        missing.add("libseccomp2")
    return _apt(sorted(missing), progress) if missing else None


def install_libraries(
    python: str, libraries: Mapping[str, Library], index: str, progress: Progress
) -> None:
    missing = [f"{name}=={each.pin}" for name, each in libraries.items() if _lacks(name, each)]
    if not missing:
        return
    if importlib.util.find_spec("pip") is None:
        _apt(["python3-pip", "ca-certificates"], progress)
    progress.detail = f"installing {', '.join(missing)}"
    # An image's torch is built for its CUDA, so no requirement may bring another.
    torch = _version("torch")
    (constraints := Path("constraints.txt")).write_text(f"torch==={torch}\n" if torch else "")
    pip = [python, "-m", "pip", "install", "--no-user", "--no-cache-dir", "--quiet"]
    pip += ["--only-binary", ":all:", "--constraint", str(constraints), "--index-url", index]
    pip += ["--trusted-host", urlsplit(index).netloc] if index.startswith("http:") else []
    variables = {"PIP_BREAK_SYSTEM_PACKAGES": "1", "PIP_CONFIG_FILE": os.devnull}
    if problem := attempt([*pip, *missing], PIP_S, **variables):
        message = f"cannot install {', '.join(missing)} for {sys.executable}: {problem}"
        raise NotReady("index", "install_failed", message)
    importlib.invalidate_caches()


def _lacks(name: str, library: Library) -> bool:
    version = _version(name)
    return version is None or tuple(map(int, re.findall(r"\d+", version))) < library.floor


def _version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def _apt(packages: Sequence[str], progress: Progress) -> str | None:
    progress.detail = f"installing {', '.join(packages)}"
    sudo = ["sudo", "-n"] if os.geteuid() and shutil.which("sudo") else []
    apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    attempt([*apt, "update"], APT_S)  # one broken source need not stop the install
    problem = attempt([*apt, "install", "-y", "--no-install-recommends", *packages], APT_S)
    return problem and f"Installing {', '.join(packages)} failed: {problem}"
