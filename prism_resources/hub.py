"""Downloads models from the Hugging Face Hub."""

from collections.abc import Sequence
from pathlib import Path

from prism_core.errors import OperatorFault

MODEL_FILES = ("*.json", "*.safetensors", "*.txt", "*.model")
"""The files fetched by default. They hold only data: no pickled weights and no code."""


def download(name: str, patterns: Sequence[str] = MODEL_FILES) -> Path:
    """Returns the cached folder of a model's top-level files, or `name` if that is a folder."""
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
