"""The hardware that this jail can see."""

import importlib.util

import torch


def device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def gpu_type() -> str:
    return torch.cuda.get_device_name(0) if torch.cuda.is_available() else ""


def hardware_context() -> dict[str, object]:
    return {
        "device": device(),
        "gpu_count": torch.cuda.device_count(),
        "gpu_type": gpu_type(),
        "te_available": importlib.util.find_spec("transformer_engine") is not None,
    }
