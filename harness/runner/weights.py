"""A model's tensors, on their way to the examiner and back."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from harness.runner.link import Link

CHUNK_BYTES = 16 << 20
DTYPES = {
    torch.bool: "BOOL", torch.uint8: "U8", torch.int8: "I8",
    torch.float8_e4m3fn: "F8_E4M3", torch.float8_e5m2: "F8_E5M2",
    torch.int16: "I16", torch.float16: "F16", torch.bfloat16: "BF16",
    torch.int32: "I32", torch.float32: "F32",
    torch.int64: "I64", torch.float64: "F64", torch.complex64: "C64",
}  # fmt: skip


def unique_tensors(model: torch.nn.Module) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    """The state with each tied tensor once, and the other names that those go by."""
    tensors: dict[str, torch.Tensor] = {}
    aliases: dict[str, str] = {}
    first_names: dict[object, str] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        if not isinstance(tensor, torch.Tensor) or tensor.dtype not in DTYPES:
            found = getattr(tensor, "dtype", type(tensor).__name__)
            raise TypeError(f"state_dict()[{name!r}] is a {found}, which no checkpoint can hold")
        place = tensor.data_ptr() or id(tensor)  # meta and empty tensors have no address
        identity = (place, tensor.device, tensor.dtype, tensor.shape, tensor.stride())
        if (first := first_names.setdefault(identity, name)) == name:
            tensors[name] = tensor
        else:
            aliases[name] = first
    # Widest first, so that every tensor starts on a multiple of its element size.
    return dict(sorted(tensors.items(), key=lambda item: -item[1].element_size())), aliases


def describe(tensors: Mapping[str, torch.Tensor]) -> list[dict[str, object]]:
    return [
        {"name": name, "dtype": DTYPES[tensor.dtype], "shape": list(tensor.shape)}
        for name, tensor in tensors.items()
    ]


def send_weights(link: Link, model: torch.nn.Module) -> None:
    tensors, aliases = unique_tensors(model)
    link.tell("weights", tensors=describe(tensors), aliases=aliases)
    for tensor in tensors.values():
        if tensor.numel():
            data = tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data
            for start in range(0, len(data), CHUNK_BYTES):
                link.tell("chunk", data[start : start + CHUNK_BYTES])


def load_weights(model: torch.nn.Module, folder: Path, index: Mapping[str, Any]) -> None:
    state: dict[str, torch.Tensor] = {}
    for shard in index["shards"]:
        state |= safetensors.torch.load_file(folder / shard["name"])
    state |= {alias: state[name] for alias, name in index["aliases"].items()}
    model.load_state_dict(state, strict=True)
