"""Makes a miner's git checkout of the pin, and packs what has changed in it."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from prism_core.errors import PrismError
from prism_core.intake import DEV_PIN_ID, Bundle
from prism_core.intake.archive import BASE, MANIFEST
from prism_core.intake.bundle import assemble
from prism_core.recipe import LIVE, Recipe
from prism_examples import ROOT, example_files
from prism_resources.pin import Pin, stage_dev_pin, stage_pin
from prism_resources.pin.git import bare_environment
from prism_resources.pin.tree import File, list_tree, read_file, write_tree
from prism_resources.settings import Settings

KEPT_PIN = Path(".git", "prism-pin")
"""A clean copy, so that a ZIP can be checked offline."""
TAG = "refs/tags/pin"
LEFT_OUT = (
    ".*", "__pycache__/", "*.py[co]", "*.egg-info/", "/venv/", "/wandb/", "*~", "*.orig", "*.rej",
    "*.zip", "*.key", "*.log", "*.pt", "*.safetensors", "/automodel.patch",
)  # fmt: skip


def terms_for(settings: Settings, pin_id: str) -> Recipe:
    """The profile's recipe, except that work on the live pin is always held to the live one."""
    is_live_work = pin_id == LIVE.automodel_pin_id and settings.profile != "live"
    return LIVE if is_live_work else settings.recipe


def find_checkout(start: Path) -> Path | None:
    start = start.resolve()
    return next((each for each in (start, *start.parents) if (each / KEPT_PIN).is_dir()), None)


def find_pin(settings: Settings, recipe: Recipe, *, near: Path, scratch: Path) -> Pin:
    """Finds a copy of the recipe's pin on this machine. It never uses the network."""
    if recipe.automodel_pin_id == DEV_PIN_ID:
        stage_dev_pin(root := scratch / "pin")
    elif settings.automodel_pin_dir is not None:
        root = settings.automodel_pin_dir
    elif checkout := find_checkout(near) or find_checkout(Path.cwd()):
        root = checkout / KEPT_PIN
    else:
        raise PrismError(
            f"there is no copy of {recipe.automodel_pin_id} here: work in the folder that "
            "`prism miner init` made, or set PRISM_AUTOMODEL_PIN_DIR"
        )
    return _pin(recipe, root)


def make_checkout(
    folder: Path, settings: Settings, recipe: Recipe, reference: str, show: Callable[[str], None]
) -> None:
    """Makes a repository whose one commit is the pin, with the reference uncommitted on top."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise PrismError(f"{folder} is not an empty folder; name a new one")
    if shutil.which("git") is None:
        raise PrismError("git is not installed")
    files = example_files(reference)
    files[MANIFEST] = (ROOT / reference / MANIFEST).read_text(encoding="utf-8")
    files[BASE] = f"{recipe.automodel_pin_id}\n"
    with tempfile.TemporaryDirectory(prefix="prism-kit-") as scratch:
        root = Path(scratch, "pin")
        if recipe.automodel_pin_id == DEV_PIN_ID:
            stage_dev_pin(root)
        else:
            stage_pin(recipe, root := settings.automodel_pin_dir or root, progress=show)
        pinned = [(path, read_file(root / path)) for path in list_tree(root)]
    write_tree(folder, pinned)
    _git(folder, "init", "--quiet", "--initial-branch=main")
    _git(folder, "config", "core.autocrlf", "false")
    _git(folder, "add", "--all", "--force")
    identity = ("-c", "user.name=PRISM", "-c", "user.email=pin@prism.invalid")
    _git(folder, *identity, "commit", "--quiet", "--message", recipe.automodel_pin_id)
    _git(folder, "update-ref", TAG, "HEAD")
    write_tree(folder / KEPT_PIN, pinned)
    exclude = File("".join(f"{pattern}\n" for pattern in LEFT_OUT).encode())
    write_tree(folder / ".git" / "info", [("exclude", exclude)])
    write_tree(folder, ((path, File(text.encode())) for path, text in files.items()))


def pack_checkout(start: Path, settings: Settings, *, out: Path | None = None) -> Bundle:
    """Packs all that differs from the pin, committed or not. Refuses what the intake would."""
    if not start.is_dir() or (folder := find_checkout(start)) is None:
        raise PrismError(f"{start} is not in a folder that `prism miner init` made")
    patterns = [f"--exclude={each}" for each in (*LEFT_OUT, f"/{BASE}", f"/{MANIFEST}")]
    with tempfile.TemporaryDirectory(prefix="prism-kit-") as scratch:
        index = Path(scratch, "index")  # never the miner's own
        _git(folder, "read-tree", TAG, index=index)
        _git(folder, "add", "--update", index=index)
        new = _git(folder, "ls-files", "-z", "-o", "--exclude-standard", *patterns, index=index)
        own_zip = out and out.resolve()
        names = [name for name in new.split(b"\0")[:-1] if folder / os.fsdecode(name) != own_zip]
        if nested := next((name for name in names if name.endswith(b"/")), None):
            raise PrismError(f"{os.fsdecode(nested)} is a git repository: remove its .git")
        _git(folder, "update-index", "--add", "-z", "--stdin", index=index, feed=b"\0".join(names))
        patch = _git(folder, "diff-index", "--cached", "--patch", "--full-index", TAG, index=index)
    manifest = _text(folder / MANIFEST) if (folder / MANIFEST).exists() else None
    bundle = assemble(_text(folder / BASE), patch, manifest)
    _pin(terms_for(settings, bundle.pin_id), folder / KEPT_PIN).check(bundle)
    return bundle


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise PrismError(f"{path} is not UTF-8 text; save it as that") from None


def _pin(recipe: Recipe, root: Path) -> Pin:
    digest = recipe.automodel_content_sha256
    return Pin(pin_id=recipe.automodel_pin_id, root=root, content_sha256=digest)


def _git(folder: Path, *arguments: str, index: Path | None = None, feed: bytes = b"") -> bytes:
    """Cut off from the user's settings, and from any repository around the folder."""
    environment = {
        **bare_environment(),
        "GIT_DIR": str(folder.resolve() / ".git"),
        **({"GIT_INDEX_FILE": str(index)} if index else {}),
    }
    done = subprocess.run(
        ["git", *arguments], cwd=folder, env=environment, input=feed, capture_output=True
    )
    if done.returncode:
        raise PrismError(f"git failed in {folder}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
