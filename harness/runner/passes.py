"""Counts the tokens that pass through the model with gradients, so that repeated work is charged.

The count is taken at the model's entrance or, if training never calls the model as a whole, at its
token embedding. A pass that runs during `backward` recomputes activations, and is not counted.

Miner code shares this process, and can remove the hooks. The count therefore only ever raises the
charge, and the examiner also measures the effort from outside (`examiner/train/effort.py`).
"""

import os
from collections import Counter
from typing import Any

import torch
from torch import nn

from harness.protocol.frames import VOCAB_PADDING

Inputs = tuple[tuple[Any, ...], dict[str, Any]]

_tokens: Counter[str] = Counter()
os.register_at_fork(after_in_child=_tokens.clear)


def watch(model: nn.Module, vocab_size: int) -> None:
    """Starts counting this model's passes. A copy or a wrapper of a watched model is watched."""
    if any(_enter_model in each._forward_pre_hooks.values() for each in model.modules()):
        return
    model.register_forward_pre_hook(_enter_model, with_kwargs=True)
    for each in model.modules():
        if isinstance(each, nn.Embedding) and 0 <= each.num_embeddings - vocab_size < VOCAB_PADDING:
            each.register_forward_pre_hook(_enter_embedding, with_kwargs=True)
            break


def take() -> int:
    """Returns how many tokens have passed in this process since the last call."""
    new = max(0, (_tokens["model"] or _tokens["embedding"]) - _tokens["taken"])
    _tokens["taken"] += new
    return new


def _enter_model(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Inputs:
    return _counted("model", args, kwargs)


def _enter_embedding(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Inputs:
    return _counted("embedding", args, kwargs)


def _counted(place: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Inputs:
    ids = args[0] if args else kwargs.get("input_ids")
    if not torch.is_grad_enabled() or not isinstance(ids, torch.Tensor) or ids.is_floating_point():
        return args, kwargs
    if not torch.compiler.is_compiling():
        _count(ids, place)
        return args, kwargs
    # Compiled code runs no Python, but it does call an operator whose result it needs.
    ids = torch.ops.prism.count_tokens(ids, place)
    return ((ids, *args[1:]), kwargs) if args else (args, {**kwargs, "input_ids": ids})


def _count(ids: torch.Tensor, place: str) -> torch.Tensor:
    if torch._C._current_graph_task_id() == -1:  # no backward pass is under way
        _tokens[place] += ids.numel()
    return ids


_library = torch.library.Library("prism", "DEF")
_library.define("count_tokens(Tensor ids, str place) -> Tensor")
_library.impl("count_tokens", lambda ids, at: _count(ids, at).clone(), "CompositeExplicitAutograd")
_library.impl("count_tokens", lambda ids, _: torch.empty_like(ids), "Meta")
