"""Honest work: the model files of transformers and of nemo-automodel, read as text."""

import functools
import hashlib
import importlib.metadata
import re
import subprocess
import sys
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from prism_core.errors import OperatorFault

Half = Literal["tune", "report"]
CACHE = Path.home() / ".cache" / "prism"
AUTOMODEL_VERSION = "0.5.0"
AUTOMODEL_FILE = re.compile(
    r"nemo_automodel/components/models/(?:(\w+)/(?:model|layers|modeling_\w+)|(gpt2))\.py"
)


@dataclass(frozen=True)
class ModelFile:
    library: str
    family: str
    path: str
    source: bytes = field(repr=False)
    half: Half


def model_files() -> list[ModelFile]:
    root = transformers_root()
    found = [
        ("transformers", path.parent.name, path.relative_to(root).as_posix(), path.read_bytes())
        for path in sorted(root.glob("transformers/models/*/modeling_*.py"))
    ] + [
        ("nemo-automodel", named[1] or named[2], path, source)
        for path, source in automodel_sources().items()
        if (named := AUTOMODEL_FILE.fullmatch(path))
    ]
    return [
        ModelFile(library, family, path, source, _half(family))
        for library, family, path, source in found
    ]


def transformers_root() -> Path:
    """The folder that a `ModelFile.path` of transformers starts from."""
    return Path(str(importlib.metadata.distribution("transformers").locate_file("")))


def stem(family: str) -> str:
    """`qwen` for qwen2 and qwen3_moe."""
    return re.split(r"(?<=.)[\d_]", family)[0]


def _half(family: str) -> Half:
    """By stem, so that the versions of one model do not sit on both sides."""
    return "report" if hashlib.sha256(stem(family).encode()).digest()[0] % 2 else "tune"


@functools.cache
def automodel_sources() -> dict[str, bytes]:
    """Every Python file of the wheel, which is downloaded once."""
    pattern = f"nemo_automodel-{AUTOMODEL_VERSION}-*.whl"
    if not any(CACHE.glob(pattern)):
        download = ["download", "--no-deps", "--only-binary=:all:", "--dest", str(CACHE)]
        command = [sys.executable, "-m", "pip", *download, f"nemo-automodel=={AUTOMODEL_VERSION}"]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise OperatorFault(f"the nemo-automodel wheel cannot be had: {done.stderr[-200:]}")
    with zipfile.ZipFile(next(CACHE.glob(pattern))) as wheel:
        return {name: wheel.read(name) for name in sorted(wheel.namelist()) if name.endswith(".py")}
