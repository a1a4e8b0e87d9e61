"""Publishes to GitHub: documents to `top-model/` on a branch, and large files to a release."""

import base64
import hashlib
import itertools
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
from pydantic import SecretStr

from prism_core.submission import Json
from prism_resources.http import TryAgain, with_retries
from prism_resources.publishers import rate_limits

FOLDER, TAG, CARD, PARTS = "top-model", "prism-top-model", "README.md", "PARTS.json"
PART_BYTES = 1900 << 20
"""Large files are split into parts of this size, as a release's asset must be under 2 GiB."""
CHUNK_BYTES = 1 << 20
PAGE = 100
WRITE_TRIES = 4
FAILURES = (TryAgain, httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, KeyError)


@dataclass(frozen=True)
class Part:
    path: Path
    start: int
    size: int

    def chunks(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            file.seek(self.start)
            for done in range(0, self.size, CHUNK_BYTES):
                yield file.read(min(CHUNK_BYTES, self.size - done))

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for chunk in self.chunks():
            digest.update(chunk)
        return digest.hexdigest()


class GitHubPublisher:
    """Publishes over one connection at a time, so threads must not share an instance."""

    def __init__(self, url: str, repo: str, branch: str, token: SecretStr) -> None:
        self.target = f"github:{repo}@{branch}"
        self._repo = f"{url.rstrip('/')}/repos/{repo}"
        self._branch, self._token = branch, token

    def publish(self, files: Mapping[str, bytes | Path], message: str) -> Json:
        """Uploads the new files, the card last, and only then deletes the old ones."""
        documents = {name: data for name, data in files.items() if isinstance(data, bytes)}
        large = {name: path for name, path in files.items() if isinstance(path, Path)}

        def work() -> Json:
            release = self._release()
            assets = self._assets(release)
            parts = {
                name: list(self._upload(release, assets, name, path))
                for name, path in large.items()
            }
            documents[PARTS] = json.dumps({"format": 1, "files": parts}, indent=1).encode()
            present = dict(self._listing(FOLDER))
            for name in sorted(documents, key=lambda name: name == CARD):
                path = f"{FOLDER}/{name}"
                self._write(path, documents[name], present.pop(path, None), message)
            for path, sha in present.items():
                body = {"message": message, "sha": sha, "branch": self._branch}
                self._call("DELETE", self._contents(path), allow=(404,), json=body)
            wanted = {part["name"] for some in parts.values() for part in some}
            for name in assets.keys() - wanted:
                self._delete_asset(assets[name])
            return {"url": release["html_url"], "assets": len(wanted)}

        return self._connected(work)

    def replace_card(self, card: bytes, message: str) -> Json:
        def work() -> Json:
            path = f"{FOLDER}/{CARD}"
            self._write(path, card, self._sha(path), message)
            return {}

        return self._connected(work)

    def _connected(self, work: Callable[[], Json]) -> Json:
        """Runs `work` with `self._client` open, and turns any failure into OperatorFault."""
        headers = {
            "Authorization": f"Bearer {self._token.get_secret_value()}",
            "Accept": "application/vnd.github+json",
        }
        try:
            with httpx.Client(headers=headers, timeout=rate_limits.TIMEOUT_S) as self._client:
                return work()
        except FAILURES as error:
            cause = f"{type(error).__name__}: {error}"
        # Raised out here, so that it does not carry the original error along.
        raise rate_limits.fault(self.target, cause, self._token)

    def _call(
        self,
        method: str,
        url: str,
        *,
        allow: tuple[int, ...] = (),
        part: Part | None = None,
        **options: Any,
    ) -> Any:
        """Returns the answer's JSON, or None if it has none or its status is in `allow`."""

        def send() -> Any:
            answer = self._client.request(
                method, url, content=part.chunks() if part else None, **options
            )
            if answer.is_success:
                return answer.json() if answer.content else None
            cause = f"{method} {answer.url.path} got {answer.status_code} {answer.text}"
            rate_limits.check_rate_limit(answer.status_code, answer.headers, cause)
            if answer.status_code not in allow:
                raise rate_limits.fault(self.target, cause, self._token)
            return None

        return with_retries(send, rate_limits.WAITS_S, rate_limits.LONGEST_WAIT_S)

    def _release(self) -> Json:
        new = {
            "tag_name": TAG,
            "name": "PRISM top model",
            "body": f"The large files of `{FOLDER}/`, in the parts that its `{PARTS}` lists.",
            "target_commitish": self._branch,
        }
        found = self._call("GET", f"{self._repo}/releases/tags/{TAG}", allow=(404,))
        return dict(found or self._call("POST", f"{self._repo}/releases", json=new))

    def _assets(self, release: Json) -> dict[str, Json]:
        url = f"{self._repo}/releases/{release['id']}/assets"
        assets: dict[str, Json] = {}
        for page in itertools.count(1):
            some = self._call("GET", url, params={"per_page": PAGE, "page": page})
            assets |= {asset["name"]: asset for asset in some}
            if len(some) < PAGE:
                break
        return assets

    def _upload(
        self, release: Json, assets: Mapping[str, Json], name: str, path: Path
    ) -> Iterator[Json]:
        """Uploads a file's missing parts. Their names hold their hashes, so none is replaced."""
        size = path.stat().st_size
        for number, start in enumerate(range(0, size, PART_BYTES)):
            part = Part(path, start, min(PART_BYTES, size - start))
            sha256 = part.sha256()
            part_name = f"{name}.part{number:03}.{sha256[:16]}"
            asset = assets.get(part_name)
            if asset and (asset["state"], asset["size"]) != ("uploaded", part.size):
                self._delete_asset(asset)  # what an interrupted upload left
                asset = None
            asset = asset or self._call(
                "POST",
                release["upload_url"].partition("{")[0],
                part=part,
                params={"name": part_name},
                headers={
                    "Content-Type": "application/octet-stream",
                    "Content-Length": str(part.size),
                },
            )
            url = asset["browser_download_url"]
            yield {"name": part_name, "bytes": part.size, "sha256": sha256, "url": url}

    def _delete_asset(self, asset: Json) -> None:
        self._call("DELETE", f"{self._repo}/releases/assets/{asset['id']}", allow=(404,))

    def _contents(self, path: str) -> str:
        return f"{self._repo}/contents/{quote(path)}"

    def _read(self, path: str) -> Any:
        params = {"ref": self._branch}
        return self._call("GET", self._contents(path), allow=(404,), params=params)

    def _sha(self, path: str) -> str | None:
        found = self._read(path)
        return found["sha"] if isinstance(found, dict) else None

    def _listing(self, folder: str) -> Iterator[tuple[str, str]]:
        """Yields the path and blob id of every file under a folder."""
        for entry in self._read(folder) or []:
            if entry["type"] == "dir":
                yield from self._listing(entry["path"])
            else:
                yield entry["path"], entry["sha"]

    def _write(self, path: str, data: bytes, sha: str | None, message: str) -> None:
        blob = hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()
        content = base64.b64encode(data).decode()
        body = {"message": message, "content": content, "branch": self._branch}
        for tries in range(1, WRITE_TRIES + 1):
            stale = (409, 422) if tries < WRITE_TRIES else ()  # somebody else wrote it meanwhile
            sent = {**body, "sha": sha} if sha else body
            url = self._contents(path)
            if sha == blob or self._call("PUT", url, allow=stale, json=sent):
                return
            sha = self._sha(path)
