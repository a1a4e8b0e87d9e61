"""Puts a pin on disk."""

import errno
import tempfile
from collections.abc import Callable
from pathlib import Path

from prism_core.errors import PrismError
from prism_core.recipe import Recipe
from prism_resources.dev_pin import FILES
from prism_resources.files import atomic_path
from prism_resources.pin.archive import read_archive
from prism_resources.pin.checkout import Pin
from prism_resources.pin.git import fetch_archive
from prism_resources.pin.tree import File, tree_hash, write_tree


def stage_pin(
    recipe: Recipe,
    destination: Path,
    *,
    source: str | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> bool:
    """Stages the recipe's pin from a git repository or an archive. It appears once verified.

    A folder that already has content is only verified, and the result is then False.
    """
    pin_id, expected = recipe.automodel_pin_id, recipe.automodel_content_sha256
    if destination.exists() and any(destination.iterdir()):
        progress(f"Verifying {destination}")
        Pin(pin_id=pin_id, root=destination, content_sha256=expected).verify()
        return False
    files = _read_source(recipe, source or recipe.automodel_repo_url, progress)
    progress(f"Writing and verifying {len(files):,} files")
    with atomic_path(destination) as tree:
        write_tree(tree, files.items())
        if (found := tree_hash(tree)) != expected:
            raise PrismError(
                f"That source is not {pin_id}: its tree hashes to {found}, not {expected}. "
                f"Nothing was staged. Use the whole tree of commit {recipe.automodel_git_commit}."
            )
    return True


def _read_source(
    recipe: Recipe, source: str | None, progress: Callable[[str], None]
) -> dict[str, File]:
    if source and Path(source).is_file():
        progress(f"Reading {source}")
        return read_archive(Path(source))
    if source is None or (commit := recipe.automodel_git_commit) is None:
        raise PrismError(f"{recipe.automodel_pin_id} is in no git repository. Give an archive.")
    progress(f"Fetching commit {commit}")
    with tempfile.TemporaryDirectory(prefix="prism-pin-") as scratch:
        return read_archive(fetch_archive(source, commit, Path(scratch), progress))


def stage_dev_pin(destination: Path) -> None:
    """Writes the dev pin in one rename, so that nobody sees half of it.

    A folder that already has content is left alone, for `Pin.verify` to judge.
    """
    if destination.is_dir() and any(destination.iterdir()):
        return
    try:
        with atomic_path(destination) as tree:
            write_tree(tree, ((path, File(text.encode())) for path, text in FILES.items()))
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # another process was first
            raise
