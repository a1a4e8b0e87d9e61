"""One commit of a git repository, as an archive."""

import os
import subprocess
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from prism_core.errors import PrismError
from prism_resources.pin.git import bare_environment

_STALLED = {"GIT_HTTP_LOW_SPEED_LIMIT": "1000", "GIT_HTTP_LOW_SPEED_TIME": "60"}


def fetch_archive(source: str, commit: str, scratch: Path, progress: Callable[[str], None]) -> Path:
    """The operator's git settings may steer the fetch, but cannot change a file's bytes."""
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
