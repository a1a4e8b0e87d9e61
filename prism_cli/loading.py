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


def load_competition(*, rule_too: bool = True) -> "Platform":
    """Loads the platform for a command that changes scores or pay, under the store's own terms."""
    from prism_services.foundations.terms import require_same_terms

    require_same_terms(platform := load_platform(), rule_too=rule_too)
    return platform


def check_before_serving(platform: "Platform") -> None:
    """Raises unless all that a run needs is there, and names the variables that mean nothing."""
    from prism_cli.output import errors
    from prism_resources.settings import unknown_variables
    from prism_services.foundations.terms import require_same_terms

    platform.check()
    require_same_terms(platform)
    if unknown := unknown_variables():
        errors.print(
            f"These variables are not PRISM settings, and are ignored: {', '.join(unknown)}.",
            soft_wrap=True,
        )


def require_torch() -> None:
    """Fails now if torch is missing, as a jail would report that late and unclearly."""
    if importlib.util.find_spec("torch") is None:
        raise ModuleNotFoundError(name="torch")
