"""Publishes the top model. `Publisher`, below, is the interface of `hub.py` and `github.py`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from pydantic import SecretStr

from prism_core.submission import Json
from prism_resources.files import read_secret
from prism_resources.publishers.github import GitHubPublisher
from prism_resources.publishers.hub import HubPublisher
from prism_resources.settings import Settings

Files = Mapping[str, bytes | Path]
"""The files to publish, by name. Documents are bytes, and large files are paths to stream."""


class Publisher(Protocol):
    """Both calls are safe to repeat, and raise OperatorFault, which never quotes the token."""

    target: str
    """Names the service and the repository."""

    def publish(self, files: Files, message: str) -> Json:
        """Replaces all that is published with these files, and returns where they landed."""

    def replace_card(self, card: bytes, message: str) -> Json:
        """Replaces README.md, and leaves the other files."""


def configured_publishers(settings: Settings) -> list[Publisher]:
    publishers: list[Publisher] = []
    if token := _token(settings.topmodel_github_token_file):
        url, repo = settings.topmodel_github_url, settings.topmodel_github_repo
        publishers.append(GitHubPublisher(url, repo, settings.topmodel_github_branch, token))
    if token := _token(settings.topmodel_hf_token_file):
        publishers.append(HubPublisher(settings.topmodel_hf_url, settings.topmodel_hf_repo, token))
    return publishers


def _token(path: Path | None) -> SecretStr | None:
    """Reads a token. An empty file turns the target off, as a deployment may have to mount one."""
    if path is None:
        return None
    is_small = path.is_file() and path.stat().st_size < 16
    is_blank = is_small and not path.read_bytes().removeprefix(b"\xef\xbb\xbf").strip()
    return None if is_blank else read_secret(path)
