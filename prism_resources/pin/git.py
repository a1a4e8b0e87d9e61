"""Runs git: `git apply` for a patch, and a fetch of the pin's commit.

Patches are applied in a scratch folder, cut off from the host's settings and repositories.
"""

import os
import shutil
import signal
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from prism_core.errors import OperatorFault, PrismError, Refusal
from prism_core.intake import Section
from prism_resources.pin.tree import File, list_tree, read_file, write_tree

TIMEOUT_S = 30.0
CPU_S = 2
"""Only the patch decides git's CPU time, while a busy machine can stretch the time by the clock."""
_COMPLAINT_CHARS = 600
_STALLED = {"GIT_HTTP_LOW_SPEED_LIMIT": "1000", "GIT_HTTP_LOW_SPEED_TIME": "60"}


def apply_sections(sections: Sequence[Section], files: Mapping[str, File]) -> dict[str, File]:
    """Applies a patch to `files`, and returns them as read back from the tree that git wrote."""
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
    """Applies the whole patch or none of it, and returns the path of each section applied."""
    git = _within_cpu_limit()
    try:
        result = subprocess.run(
            [
                *git,
                "apply",
                "--whitespace=nowarn",
                "--numstat",
                "-z",
                "--apply",
                "-",
            ],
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
    if git != ["git"] and result.returncode == -signal.SIGXCPU:
        raise Refusal(
            "patch",
            f"automodel.patch takes over {CPU_S} s to apply, as many of its hunks are far from the "
            "lines that they name. Make it again as one `git diff` against a clean checkout.",
        )
    if result.returncode < 0:
        raise OperatorFault(f"`git apply` was killed by signal {-result.returncode}. Try again.")
    if result.returncode:
        said = result.stderr.decode(errors="replace").splitlines()
        errors = [line.removeprefix("error: ") for line in said if not line.startswith("warning: ")]
        raise Refusal(
            "patch",
            f"automodel.patch does not apply to the pin: {'; '.join(errors)[:_COMPLAINT_CHARS]}. "
            "Make it again as one `git diff` against a clean checkout of the pin.",
        )
    return [os.fsdecode(row.split(b"\t", 2)[-1]) for row in result.stdout.split(b"\0") if row]


def _within_cpu_limit() -> list[str]:
    """Returns the start of a git command. A miner's machine may have no means to limit it."""
    prlimit = shutil.which("prlimit") if shutil.which("git") else None
    return [prlimit, f"--cpu={CPU_S}:{CPU_S + 1}", "--core=0", "git"] if prlimit else ["git"]


def bare_environment() -> dict[str, str]:
    """Returns an environment in which git reads none of the user's or the system's settings."""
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


def fetch_archive(source: str, commit: str, scratch: Path, progress: Callable[[str], None]) -> Path:
    """Fetches a commit as an archive. The operator's git settings affect only the transfer."""
    repository, archive = scratch / "repository", scratch / "commit.tar.gz"
    bare = bare_environment()

    def git(*arguments: str, environment: Mapping[str, str] = bare) -> None:
        _run(["git", f"--git-dir={repository}", *arguments], environment, progress)

    git("init", "--quiet", "--bare")
    fetch = ("fetch", "--progress", "--no-tags", "--depth=1", "--", source, commit)
    git(*fetch, environment={**_STALLED, **os.environ})
    # The hash is that of a checkout, to which these two attributes do not apply.
    (repository / "info").mkdir(exist_ok=True)
    (repository / "info" / "attributes").write_text("* -export-ignore -export-subst\n")
    git("archive", "--format=tar.gz", "-1", "--prefix=pin/", f"--output={archive}", commit)
    return archive


def _run(
    command: Sequence[str], environment: Mapping[str, str], progress: Callable[[str], None]
) -> None:
    try:
        git = subprocess.Popen(
            command, env=environment, stderr=subprocess.PIPE, text=True, errors="replace"
        )
    except FileNotFoundError:
        raise PrismError("git is not installed. Install it, or stage from an archive.") from None
    complaints: deque[str] = deque(maxlen=3)
    with git:
        for line in git.stderr or ():
            if line.startswith(("fatal:", "error:")):
                complaints.append(line.strip())
            elif "%" in line:
                progress(line.strip())
    if git.returncode:
        raise PrismError(
            f"git could not get the pin's commit ({'; '.join(complaints) or git.returncode}). "
            "Give --from a repository that has it, or a .tar.gz or .zip file on this machine."
        )
