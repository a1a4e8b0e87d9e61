"""`git apply` in a scratch folder, cut off from the host's settings and repositories."""

import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from prism_core.errors import OperatorFault, Refusal
from prism_core.intake import Section
from prism_resources.pin.tree import File, list_tree, read_file, write_tree

TIMEOUT_S = 30.0
_COMPLAINT_CHARS = 600


def apply_sections(sections: Sequence[Section], files: Mapping[str, File]) -> dict[str, File]:
    """What `files` become under the patch, read back from the tree that git wrote."""
    with tempfile.TemporaryDirectory(prefix="prism-apply-") as scratch:
        tree = Path(scratch).resolve() / "tree"
        write_tree(tree, files.items())
        patched = _git_apply("".join(section.text for section in sections), tree)
        if patched != [section.path for section in sections]:
            raise OperatorFault(
                "`git apply` reported success, but not for the files that the patch names. "
                "Check that TMPDIR lies outside any git repository."
            )
        return {path: read_file(tree / path) for path in sorted(list_tree(tree))}


def _git_apply(patch: str, tree: Path) -> list[str]:
    """Apply the whole patch or none of it, and return the path of each section that git took."""
    try:
        result = subprocess.run(
            ["git", "apply", "--whitespace=nowarn", "--numstat", "-z", "--apply", "-"],
            input=patch.encode(),
            cwd=tree,
            env=_environment(tree),
            capture_output=True,
            timeout=TIMEOUT_S,
            check=False,
        )
    except OSError as error:
        raise OperatorFault(f"git could not be started ({error.strerror}). Install git.") from error
    except subprocess.TimeoutExpired as error:
        raise OperatorFault(
            f"`git apply` did not finish in {TIMEOUT_S:g} s. Try again, or with a smaller patch."
        ) from error
    if result.returncode < 0:
        raise OperatorFault(f"`git apply` was killed by signal {-result.returncode}. Try again.")
    if result.returncode:
        raise Refusal(
            "patch",
            f"automodel.patch does not apply to the pin: {_complaint(result.stderr)}. "
            "Make it again as one `git diff` against a clean checkout of the pin.",
        )
    return [os.fsdecode(row.split(b"\t", 2)[-1]) for row in result.stdout.split(b"\0") if row]


def bare_environment() -> dict[str, str]:
    """In it, git reads none of the user's or the system's settings."""
    return {
        "PATH": os.environ.get("PATH", os.defpath),
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_ATTR_NOSYSTEM": "1",
    }


def _environment(tree: Path) -> dict[str, str]:
    return {
        **bare_environment(),
        "LC_ALL": "C",
        # Inside another checkout, git would skip every file and still exit 0.
        "GIT_CEILING_DIRECTORIES": str(tree.parent),
    }


def _complaint(stderr: bytes) -> str:
    lines = stderr.decode(errors="replace").splitlines()
    errors = [line.removeprefix("error: ") for line in lines if not line.startswith("warning: ")]
    return "; ".join(errors)[:_COMPLAINT_CHARS]
