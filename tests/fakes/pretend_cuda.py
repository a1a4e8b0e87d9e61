"""A CUDA device for a CPU build of torch. It computes on the CPU, and enforces where tensors are.

Storages are tagged as being on the GPU. Mixing them with others raises, and so does `.numpy()`.
It needs only torch, so that a jail can load a copy.
"""

from types import SimpleNamespace

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

NAME = "Pretend GPU"
MAY_MIX = {"copy_", "__set__", "__getitem__", "__setitem__", "_has_compatible_shallow_copy_type"}
WAITING = {"item", "tolist", "__bool__", "__float__", "__int__"}
FUNCTIONS = {
    "is_available": lambda: True,
    "is_bf16_supported": lambda **_: True,
    "is_current_stream_capturing": lambda: False,
    "device_count": lambda: 1,
    "get_device_name": lambda number=0: NAME,
    "get_device_properties": lambda number: SimpleNamespace(total_memory=1 << 30),
    "get_rng_state": lambda device: None,
    "set_rng_state": lambda state, device: None,
}


def on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "on_gpu", False)


def is_device(value, kind):
    return isinstance(value, str | torch.device) and str(value).partition(":")[0] == kind


class PretendCuda(TorchFunctionMode):
    waits = 0
    """How often the host has read numbers from the device."""
    was_used = False

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, leaves = getattr(func, "__name__", ""), tree_leaves((args, kwargs))
        tensors = [each for each in leaves if isinstance(each, torch.Tensor)]
        was_on_gpu = any(map(on_gpu, tensors))
        if name == "_parse_to":
            return func(*args, **(kwargs or {}))
        if name == "pin_memory":
            return args[0]
        if was_on_gpu:
            self.waits += name in WAITING
            if func in (torch.Tensor.device.__get__, torch.Tensor.is_cuda.__get__):
                return torch.device("cuda:0") if func == torch.Tensor.device.__get__ else True
            if name == "numpy":
                raise TypeError("can't convert cuda:0 device type tensor to numpy")
            if name not in MAY_MIX and any(each.ndim and not on_gpu(each) for each in tensors):
                raise RuntimeError(f"{name} expected all tensors to be on the same device")
        to_gpu = name == "cuda" or any(is_device(each, "cuda") for each in leaves)
        to_cpu = name == "cpu" or any(is_device(each, "cpu") for each in leaves)
        if not tensors and name == "device":
            return func(*args, **(kwargs or {}))
        args, kwargs = tree_map(
            lambda x: "cpu" if is_device(x, "cuda") else x, (args, kwargs or {})
        )
        result = (torch.Tensor.cpu if name == "cuda" else func)(*args, **kwargs)
        ends_on_gpu = on_gpu(args[0]) if name == "copy_" else to_gpu or (was_on_gpu and not to_cpu)
        if name in ("to", "cuda", "cpu") and ends_on_gpu != was_on_gpu:
            result = result.clone()
        for each in tree_leaves(result):
            if isinstance(each, torch.Tensor) and ends_on_gpu:
                each.untyped_storage().on_gpu = self.was_used = True
        return result


def install():
    """For the rest of this process. Nothing is really compiled, as inductor would need CUDA."""
    vars(torch.cuda).update(FUNCTIONS)
    torch.compiler.set_stance("force_eager")
    device = PretendCuda().__enter__()
    torch.cuda.max_memory_allocated = lambda: int(device.was_used)
