"""Imports the miner's entry file and builds its model."""

import importlib.util
import os
import random
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from harness.runner.devices import hardware_context
from harness.runner.link import Header, Link

Context = dict[str, Any]
SHIMS = Path(__file__).parent / "shims"


def open_entry(link: Link, job: Header) -> tuple[ModuleType, Context]:
    """Put the tree on the path, for spawned workers too, and run the entry file."""
    ctx: Context = {**job["ctx"], **hardware_context()}
    os.environ["PRISM_DEFAULT_TOKENIZER"] = link.paths["default_tokenizer.json"]
    folders = [str(SHIMS), link.paths["tree"]]
    sys.path[:0] = folders
    os.environ["PYTHONPATH"] = os.pathsep.join([*folders, os.environ["PYTHONPATH"]])

    # Under its dotted name, so that a spawned worker can unpickle functions defined in it.
    relative = ctx["automodel"]["entry"]
    name = relative.removesuffix(".py").replace("/", ".")
    spec = importlib.util.spec_from_file_location(name, ctx["automodel"]["entry_abs"])
    if spec is None or spec.loader is None:
        raise ImportError(f"the entry {relative} is not a Python file")
    entry = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(entry)
    for function in ("build_model", "train"):
        if not callable(getattr(entry, function, None)):
            raise AttributeError(f"the entry {relative} does not define `{function}`")
    return entry, ctx


def build_model(entry: ModuleType, ctx: Context) -> torch.nn.Module:
    random.seed(ctx["seed"])
    np.random.seed(ctx["seed"] % 2**32)
    torch.manual_seed(ctx["seed"])
    model = entry.build_model(ctx)
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"build_model returned a {type(model).__name__}, not a torch.nn.Module")
    return model
