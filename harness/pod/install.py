"""Fetches the corpus, and installs the libraries that an image lacks."""

import ctypes
import hashlib
import http.client
import importlib.metadata
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import time
import urllib.error
import urllib.request
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from harness.pod import NotReady, ShipmentManifest
from harness.pod.progress import Progress

ATTEMPTS = 6
SILENCE_S = 60
MAX_WAIT_S = 120
MAX_S = 3600
"""The limit on all attempts together. The heartbeat goes on, so nothing else would end them."""


def download(url: str, sha256: str, destination: Path, progress: Progress) -> None:
    partial, deadline = destination.with_suffix(".partial"), time.monotonic() + MAX_S
    for number in range(1, ATTEMPTS + 1):
        wait_s = 2**number
        try:
            if _save(url, partial, progress, deadline) == sha256:
                partial.replace(destination)
                return
            problem = "it was cut short, or is another file"
        except urllib.error.HTTPError as error:
            problem = f"its host answered {error.code}"
            if error.code < 500 and error.code not in (408, 429):
                break
            if (asked := error.headers.get("Retry-After", "")).isdecimal():
                wait_s = min(int(asked), MAX_WAIT_S)
        except (OSError, http.client.HTTPException) as error:
            problem = str(error)
        if number == ATTEMPTS or time.monotonic() > deadline:
            break
        progress.detail = f"waiting to download the corpus again: {problem}"
        time.sleep(wait_s)
    partial.unlink(missing_ok=True)
    raise NotReady("dataset", "download_failed", f"cannot download {url}: {problem}")


def _save(url: str, path: Path, progress: Progress, deadline: float) -> str:
    digest = hashlib.sha256()
    progress.detail = "downloading the corpus"
    with urllib.request.urlopen(url, timeout=SILENCE_S) as response, path.open("wb") as file:
        while data := response.read1(1 << 20):
            if time.monotonic() > deadline:
                raise TimeoutError(f"it took over {MAX_S} s")
            digest.update(data)
            file.write(data)
            progress.detail = f"downloading the corpus: {file.tell() >> 20} MiB"
    return digest.hexdigest()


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
    is_exact: bool = False
    """Whether no version but the pin will do."""
    extras: str = ""


FOR_THE_JAIL = {"psutil": Library("7.2.2"), "pydantic": Library("2.14.4", (2, 11))}
TORCH = {"torch": Library("2.13.0")}
FOR_THE_RUN = {
    "accelerate": Library("1.16.0", (1, 1)),
    "kernels": Library("0.12.3", is_exact=True),  # a newer one breaks that transformers
    "numpy": Library("2.3.5"),
    "nvidia-ml-py": Library("13.620.70"),
    "pyarrow": Library("26.0.1", (17,)),
    "safetensors": Library("0.8.0", (0, 5)),
    "tokenizers": Library("0.22.2", (0, 21)),
    # Source packages build with these, beside the pod's torch.
    "ninja": Library("1.13.2"),
    "setuptools": Library("84.2.1", (70, 1)),
    # What the AutoModel pin requires.
    "datasets": Library("5.2.0", (4,)),
    "flashoptim": Library("0.1.4", (0, 1, 3)),
    "megatron-fsdp": Library("0.6.1", (0, 2, 3)),
    "mistral-common": Library("1.13.1", extras="[audio,hf-hub,sentencepiece]"),
    "mlflow": Library("3.19.0"),
    "pybind11": Library("3.1.0"),
    "pyyaml": Library("6.0.5"),
    "tiktoken": Library("0.14.0"),
    "torchao": Library("0.18.0"),
    "torchdata": Library("0.11.0"),
    "transformers": Library("5.8.1", is_exact=True),
    "wandb": Library("0.32.0", (0, 28)),
}


def attempt(command: Sequence[str], timeout_s: float, **variables: str) -> str | None:
    """Run a command, and return why it failed, or None if it succeeded."""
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
    """Install the jail's missing tools, and return why that failed, or None if it succeeded."""
    missing = {package for program, package in PROGRAMS.items() if not shutil.which(program)}
    try:
        ctypes.CDLL("libseccomp.so.2")
    except OSError:
        missing.add("libseccomp2")
    return _apt(sorted(missing), progress) if missing else None


def install_compiler(progress: Progress) -> None:
    """Install g++ and Python's headers, which `torch.compile` and Triton need as they run."""
    missing = [] if shutil.which("g++") else ["g++"]
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        missing.append("python3-dev")
    if problem := missing and _apt(missing, progress):
        raise NotReady("index", "install_failed", problem)


def install_libraries(
    manifest: ShipmentManifest, libraries: Mapping[str, Library], index: str, progress: Progress
) -> None:
    python = manifest["python"]
    lacking = {name: each for name, each in libraries.items() if _lacks(name, each)}
    if not (missing := [f"{name}{each.extras}=={each.pin}" for name, each in lacking.items()]):
        return
    if not manifest["installs"]:
        message = f"{python} lacks {', '.join(missing)}: install PRISM with its [train] extra"
        raise NotReady("index", "install_failed", message)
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
    if version is None or library.is_exact:
        return version != library.pin
    return tuple(map(int, re.findall(r"\d+", version))) < library.floor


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
