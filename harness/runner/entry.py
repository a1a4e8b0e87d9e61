"""Imports the miner's entry file, tells it the jail's hardware, and builds its model."""

import importlib
import importlib.util
import os
import random
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from harness.runner.link import Header, Link

Context = dict[str, Any]
SHIMS = Path(__file__).parent / "shims"


def device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def gpu_type() -> str:
    return torch.cuda.get_device_name(0) if torch.cuda.is_available() else ""


def open_entry(link: Link, job: Header) -> tuple[ModuleType, Context]:
    """Put the tree on the path, for spawned workers too, and run the entry file."""
    ctx: Context = {
        **job["ctx"],
        "device": device(),
        "gpu_count": torch.cuda.device_count(),
        "gpu_type": gpu_type(),
        "te_available": importlib.util.find_spec("transformer_engine") is not None,
    }
    os.environ["PRISM_DEFAULT_TOKENIZER"] = link.paths["default_tokenizer.json"]
    folders = [str(SHIMS), link.paths["tree"]]
    sys.path[:0] = folders
    os.environ["PYTHONPATH"] = os.pathsep.join([*folders, os.environ["PYTHONPATH"]])

    relative, path = ctx["automodel"]["entry"], Path(ctx["automodel"]["entry_abs"])
    sys.path.append(str(path.parent))  # last, so that a sibling hides no installed package
    sys.argv = [str(path)]
    ctx["telemetry"] = importlib.import_module("prism_telemetry")
    entry = _import_file(relative, path)
    for function in ("build_model", "train"):
        if not callable(getattr(entry, function, None)):
            raise AttributeError(f"the entry {relative} does not define `{function}`")
    return entry, ctx


def _import_file(relative: str, path: Path) -> ModuleType:
    """Import a file under its dotted name, so that spawned workers can unpickle its functions."""
    stem = relative.removesuffix(".py")
    name = stem.replace("/", ".")
    if "/" in stem and "." not in stem:  # its package comes first, and may import it
        importlib.import_module(name.rpartition(".")[0])
    if getattr(sys.modules.get(name), "__file__", None) != str(path):
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise ImportError(f"the entry {relative} is not a Python file")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def build_model(entry: ModuleType, ctx: Context) -> torch.nn.Module:
    random.seed(ctx["seed"])
    np.random.seed(ctx["seed"] % 2**32)
    torch.manual_seed(ctx["seed"])
    model = entry.build_model(ctx)
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"build_model returned a {type(model).__name__}, not a torch.nn.Module")
    if any(tensor.is_meta for tensor in (*model.parameters(), *model.buffers())):
        raise TypeError(
            "build_model returned a model on the meta device. The exam builds it the same way, so "
            "call `to_empty` and initialise it there, and not in `train`"
        )
    return model
