"""Publishes to the Hugging Face Hub, with all files in one commit."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from pydantic import SecretStr

from prism_core.submission import Json
from prism_resources.http import TryAgain, with_retries
from prism_resources.publishers import rate_limits

KEPT = {".gitattributes"}


class HubPublisher:
    def __init__(self, url: str, repo: str, token: SecretStr) -> None:
        self.target = f"hub:{repo}"
        self._url, self._repo, self._token = url.rstrip("/"), repo, token

    def publish(self, files: Mapping[str, bytes | Path], message: str) -> Json:
        return self._send(files, message, prune=True)

    def replace_card(self, card: bytes, message: str) -> Json:
        return self._send({"README.md": card}, message, prune=False)

    def _send(self, files: Mapping[str, bytes | Path], message: str, *, prune: bool) -> Json:
        from huggingface_hub.errors import HfHubHTTPError, HTTPError  # type: ignore[attr-defined]

        def commit() -> Json:
            try:
                with _plain_lfs():
                    return self._commit(files, message, prune=prune)
            except HfHubHTTPError as error:
                rate_limits.check_rate_limit(
                    error.response.status_code, error.response.headers, str(error)
                )
                raise

        try:
            return with_retries(commit, rate_limits.WAITS_S, rate_limits.LONGEST_WAIT_S)
        except HfHubHTTPError as error:
            cause = f"{error.response.status_code} {error.server_message or error}"
        except (TryAgain, HTTPError, OSError, ValueError, KeyError, RuntimeError) as error:
            cause = f"{type(error).__name__}: {error} {error.__cause__ or ''}"
        # Raised out here, so that it does not carry the original error along.
        raise rate_limits.fault(self.target, cause, self._token)

    def _commit(self, files: Mapping[str, bytes | Path], message: str, *, prune: bool) -> Json:
        from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

        api = HfApi(endpoint=self._url, token=self._token.get_secret_value())
        api.create_repo(self._repo, exist_ok=True)
        stale = set(api.list_repo_files(self._repo)) - files.keys() - KEPT if prune else set()
        commit = api.create_commit(
            self._repo,
            [
                *(CommitOperationDelete(name, is_folder=False) for name in sorted(stale)),
                *(CommitOperationAdd(name, content) for name, content in files.items()),
            ],
            commit_message=message,
        )
        return {"url": str(commit.commit_url), "commit": commit.oid}


@contextlib.contextmanager
def _plain_lfs() -> Iterator[None]:
    """Keeps the Hub's library to the configured endpoint, and gives it a timeout.

    Its telemetry calls huggingface.co whatever the endpoint, and Xet is a separate service. These
    switches apply to the whole process, so they are restored afterwards.
    """
    from huggingface_hub import constants, get_session

    session = get_session()
    before = constants.HF_HUB_DISABLE_TELEMETRY, constants.HF_HUB_DISABLE_XET, session.timeout
    constants.HF_HUB_DISABLE_TELEMETRY = constants.HF_HUB_DISABLE_XET = True
    session.timeout = rate_limits.TIMEOUT_S
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY, constants.HF_HUB_DISABLE_XET, session.timeout = before
