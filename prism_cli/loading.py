"""What a command needs from an extra. Nothing heavy is imported until one of these is called."""

import importlib.util
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prism_resources.platform import Platform


def load_platform() -> "Platform":
    from prism_resources.platform import Platform
    from prism_resources.settings import load_settings

    return Platform(load_settings())


def require_torch() -> None:
    """A jail will import it, where its absence would be found late and explained badly."""
    if importlib.util.find_spec("torch") is None:
        raise ModuleNotFoundError(name="torch")
