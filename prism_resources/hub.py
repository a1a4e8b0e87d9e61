"""Files from the Hugging Face Hub."""

from collections.abc import Sequence
from pathlib import Path

from prism_core.errors import OperatorFault

MODEL_FILES = ("*.json", "*.safetensors", "*.txt", "*.model")
"""Data only: no pickled weights and no code."""


def download(name: str, patterns: Sequence[str] = MODEL_FILES) -> Path:
    """The folder that holds a model's top-level files: the Hub's cache, or `name` if it is one."""
    if Path(name).is_dir():
        return Path(name)
    import huggingface_hub

    try:
        folder = huggingface_hub.snapshot_download(
            name, allow_patterns=list(patterns), ignore_patterns=["*/*"]
        )
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise OperatorFault(f"cannot get {name!r} from the Hugging Face Hub: {cause}") from None
    return Path(folder)
