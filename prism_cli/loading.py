"""Loads what many commands need. Imports are deferred so that `prism` starts quickly."""

import importlib.util
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prism_resources.platform import Platform
    from prism_resources.settings import Settings


def load_settings() -> "Settings":
    from prism_resources import settings

    return settings.load_settings()


def load_platform() -> "Platform":
    from prism_resources.platform import Platform

    return Platform(load_settings())


def require_torch() -> None:
    """Fails now if torch is missing, as a jail would report that late and unclearly."""
    if importlib.util.find_spec("torch") is None:
        raise ModuleNotFoundError(name="torch")
