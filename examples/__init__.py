"""Example submissions, installed as `prism_examples`.

An example's folder holds a `prism.toml` and the files that its patch adds. `common/` is added to
all, and `attribution/` to the cells of an attribution.
"""

from collections.abc import Mapping
from pathlib import Path

from prism_core.errors import PrismError
from prism_core.intake import Bundle, new_files_patch

ROOT = Path(__file__).parent
NAMES = sorted(path.parent.name for path in ROOT.glob("*/prism.toml"))


def example_files(name: str) -> dict[str, str]:
    if name not in NAMES:
        raise PrismError(f"there is no example {name!r}; choose from {', '.join(NAMES)}")
    return {
        path.relative_to(folder).as_posix(): path.read_text(encoding="utf-8")
        for folder in (ROOT / "common", ROOT / name)
        for path in sorted(folder.rglob("*.py"))
    }


def example_bundle(
    name: str, pin_id: str, *, note: str | None = None, changed: Mapping[str, str] = {}
) -> Bundle:
    """A `note` goes into a file of its own, and so gives the patch an id of its own."""
    files = {**example_files(name), **changed} | (
        {} if note is None else {"SUBMISSION.md": f"{note}\n"}
    )
    manifest = (ROOT / name / "prism.toml").read_text(encoding="utf-8")
    return Bundle(pin_id=pin_id, patch=new_files_patch(files), prism_toml=manifest)
