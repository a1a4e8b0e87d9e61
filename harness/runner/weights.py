"""A model's tensors, on their way to the examiner and back.

The exam loads them into a model fresh from `build_model`, while training code wraps modules as it
likes: `torch.compile` puts `_orig_mod` into their names, and DDP `module`. So each tensor travels
under the name that its module had when the model was built, whatever has been put around it since.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn
from torch.nn.utils import parametrize

from harness.runner.link import Link

CHUNK_BYTES = 16 << 20
SMALL_ELEMENTS = 1 << 16
EXTRA_STATE = "_extra_state"
"""What `get_extra_state` returns is saved under this name, and need not be a tensor."""
DTYPES = {
    torch.bool: "BOOL", torch.uint8: "U8", torch.int8: "I8",
    torch.float8_e4m3fn: "F8_E4M3", torch.float8_e5m2: "F8_E5M2",
    torch.int16: "I16", torch.float16: "F16", torch.bfloat16: "BF16",
    torch.int32: "I32", torch.float32: "F32",
    torch.int64: "I64", torch.float64: "F64", torch.complex64: "C64",
}  # fmt: skip


class Weights:
    """Sends a model's tensors. Make it right after the build, before any module is wrapped."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._built = set(model.state_dict(keep_vars=True))
        self._prefixes: dict[nn.Module, list[str]] = defaultdict(list)
        for prefix, module in model.named_modules(remove_duplicate=False):
            self._prefixes[module].append(prefix)

    def unique(self) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
        """Return the state with each tied tensor once, and the aliases of the tied tensors."""
        tensors: dict[str, torch.Tensor] = {}
        aliases: dict[str, str] = {}
        first_names: dict[object, str] = {}
        state = dict(self._state())
        for name, value in state.items():
            tensor = _storable(name, value)
            place = tensor.data_ptr() or id(tensor)  # meta and empty tensors have no address
            identity = (place, tensor.device, tensor.dtype, tensor.shape, tensor.stride())
            if (first := first_names.setdefault(identity, name)) == name:
                tensors[name] = tensor
            else:
                aliases[name] = first
        return _widest_first(tensors), aliases

    def send(self, link: Link, *, halved: bool = False) -> None:
        """With `halved`, large float32 matrices travel as bfloat16, as autocast reads them."""
        tensors, aliases = self.unique()
        if halved:
            tensors = _widest_first({name: _halved(each) for name, each in tensors.items()})
        link.tell("weights", tensors=describe(tensors), aliases=aliases)
        for tensor in tensors.values():
            if tensor.numel():
                data = tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data
                for start in range(0, len(data), CHUNK_BYTES):
                    link.tell("chunk", data[start : start + CHUNK_BYTES])

    def _state(self) -> Iterator[tuple[str, object]]:
        """Yield the state by its built names. A new name stays, is counted, and fails to load."""
        for name, value in self._model.state_dict(keep_vars=True).items():
            if name.endswith(EXTRA_STATE) and not isinstance(value, torch.Tensor):
                continue
            renamed = {} if name in self._built else self._as_built(name, value)
            yield from (renamed or {name: value}).items()

    def _as_built(self, name: str, value: object) -> dict[str, object]:
        """Rename a tensor by the innermost module on its path that was there from the start."""
        parts = name.split(".")
        for cut in reversed(range(len(parts))):
            with contextlib.suppress(AttributeError):
                module, rest = self._model.get_submodule(".".join(parts[:cut])), parts[cut:]
                if module not in self._prefixes:
                    continue
                if parametrize.is_parametrized(module) and rest[0] == "parametrizations":
                    rest, value = rest[1:2], getattr(module, rest[1])  # the weight that results
                names = (".".join(filter(None, [each, *rest])) for each in self._prefixes[module])
                return dict.fromkeys((each for each in names if each in self._built), value)
        return {}


def _widest_first(tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Order tensors so that each starts on a multiple of its element size."""
    return dict(sorted(tensors.items(), key=lambda item: -item[1].element_size()))


def _halved(tensor: torch.Tensor) -> torch.Tensor:
    is_matrix = tensor.requires_grad and tensor.ndim > 1 and tensor.numel() > SMALL_ELEMENTS
    is_wide = tensor.dtype == torch.float32
    return tensor.detach().cpu().bfloat16() if is_matrix and is_wide else tensor


def _storable(name: str, value: Any) -> torch.Tensor:
    if hasattr(value, "device_mesh"):  # a DTensor, as `fully_shard` makes
        if (local := value.to_local()).shape != value.shape:
            raise TypeError(
                f"state_dict()[{name!r}] is sharded over several ranks. Shard a copy in spawned "
                "workers, and load its full state into the model that `train` was given"
            )
        value = local
    if not isinstance(value, torch.Tensor) or value.dtype not in DTYPES:
        found = getattr(value, "dtype", type(value).__name__)
        raise TypeError(f"state_dict()[{name!r}] is a {found}, which no checkpoint can hold")
    return value


def describe(tensors: Mapping[str, torch.Tensor]) -> list[dict[str, object]]:
    return [
        {"name": name, "dtype": DTYPES[tensor.dtype], "shape": list(tensor.shape)}
        for name, tensor in tensors.items()
    ]


def load_weights(model: nn.Module, folder: Path, index: Mapping[str, Any]) -> None:
    fresh: dict[str, Any] = model.state_dict()
    state = {name: value for name, value in fresh.items() if name.endswith(EXTRA_STATE)}
    for shard in index["shards"]:
        state |= safetensors.torch.load_file(folder / shard["name"])
    state |= {alias: state[name] for alias, name in index["aliases"].items()}
    for name, tensor in state.items():
        if name in fresh and hasattr(sharded := fresh[name], "device_mesh"):
            state[name] = sharded.from_local(tensor, sharded.device_mesh, sharded.placements)
    model.load_state_dict(state, strict=True)
