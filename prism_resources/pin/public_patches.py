"""Keeps the patches that are public already, and so belong to no miner.

Without them, the first miner to send a public reference would own it, and the copy gate would
reject everyone else who built on it. Each file is named by its SHA-256.
"""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import httpx

from prism_core.errors import OperatorFault, PrismError
from prism_core.intake import parse_patch
from prism_core.recipe import Recipe
from prism_resources.files import write_file
from prism_resources.home import Home


def stage_public_patches(
    home: Home, recipe: Recipe, sources: Sequence[str], progress: Callable[[str], None]
) -> list[str]:
    """Stages these files or URLs, and fetches the recipe's patches. Returns every staged hash."""
    for source in sources:
        parse_patch(patch := _fetch(source, progress))
        _keep(home, patch)
    for sha256, url in recipe.public_patches.items():
        if sha256 not in _staged(home):
            if _digest(patch := _fetch(url, progress)) != sha256:
                raise PrismError(f"{url} does not have the SHA-256 {sha256}, so it was not staged")
            _keep(home, patch)
    return sorted(_staged(home))


def read_public_patches(home: Home, recipe: Recipe) -> dict[str, bytes]:
    """Returns the patches by hash. Raises OperatorFault if one of the recipe's is not staged."""
    staged = _staged(home)
    for sha256 in recipe.public_patches.keys() - staged.keys():
        raise OperatorFault(
            f"the public patch {sha256} is not in {home.public_patches}, so the first miner to "
            "send it would own it: stage it with `prism pin`"
        )
    return staged


def _staged(home: Home) -> dict[str, bytes]:
    patches = (path.read_bytes() for path in sorted(home.public_patches.glob("*.patch")))
    return {_digest(patch): patch for patch in patches}


def _keep(home: Home, patch: bytes) -> None:
    write_file(home.public_patches / f"{_digest(patch)}.patch", patch)


def _digest(patch: bytes) -> str:
    return hashlib.sha256(patch).hexdigest()


def _fetch(source: str, progress: Callable[[str], None]) -> bytes:
    progress(f"Reading {source}")
    if not source.startswith(("http://", "https://")):
        return Path(source).read_bytes()
    try:
        return httpx.get(source, follow_redirects=True, timeout=60).raise_for_status().content
    except httpx.HTTPError as error:
        raise PrismError(
            f"{source} could not be fetched ({error}). Give a copy with `--public-patch FILE`."
        ) from None
