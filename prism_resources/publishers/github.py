"""GitHub: documents go to `top-model/` on a branch, and large files to one release, in parts."""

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
from prism_resources.publishers.rate_limits import (
    LONGEST_WAIT_S,
    TIMEOUT_S,
    WAITS_S,
    check_rate_limit,
    fault,
)

FOLDER, TAG, CARD, PARTS = "top-model", "prism-top-model", "README.md", "PARTS.json"
PART_BYTES = 1900 << 20
"""An asset must be under 2 GiB."""
CHUNK_BYTES = 1 << 20
PAGE = 100
WRITE_TRIES = 4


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
    def __init__(self, url: str, repo: str, branch: str, token: SecretStr) -> None:
        self.target = f"github:{repo}@{branch}"
        self._repo = f"{url.rstrip('/')}/repos/{repo}"
        self._branch, self._token = branch, token

    def publish(self, files: Mapping[str, bytes | Path], message: str) -> Json:
        """Nothing old is deleted until all that is new has landed, the card last."""
        documents = {name: data for name, data in files.items() if isinstance(data, bytes)}
        large = {name: path for name, path in files.items() if isinstance(path, Path)}

        def work(client: httpx.Client) -> Json:
            release = self._release(client)
            assets = self._assets(client, release)
            parts = {
                name: list(self._upload(client, release, assets, name, path))
                for name, path in large.items()
            }
            documents[PARTS] = json.dumps({"format": 1, "files": parts}, indent=1).encode()
            present = dict(self._listing(client, FOLDER))
            for name in sorted(documents, key=lambda name: name == CARD):
                path = f"{FOLDER}/{name}"
                self._write(client, path, documents[name], present.pop(path, None), message)
            for path, sha in present.items():
                self._delete(client, path, sha, message)
            wanted = {part["name"] for some in parts.values() for part in some}
            for name in assets.keys() - wanted:
                self._delete_asset(client, assets[name])
            return {"url": release["html_url"], "assets": len(wanted)}

        return self._connected(work)

    def replace_card(self, card: bytes, message: str) -> Json:
        def work(client: httpx.Client) -> Json:
            path = f"{FOLDER}/{CARD}"
            self._write(client, path, card, self._sha(client, path), message)
            return {}

        return self._connected(work)

    def _connected(self, work: Callable[[httpx.Client], Json]) -> Json:
        headers = {
            "Authorization": f"Bearer {self._token.get_secret_value()}",
            "Accept": "application/vnd.github+json",
        }
        try:
            with httpx.Client(headers=headers, timeout=TIMEOUT_S) as client:
                return work(client)
        except (
            TryAgain,
            httpx.HTTPError,
            httpx.InvalidURL,
            OSError,
            ValueError,
            KeyError,
        ) as error:
            cause = f"{type(error).__name__}: {error}"
        # Raised out here, so that it does not carry the original error along.
        raise fault(self.target, cause, self._token)

    def _call(
        self,
        client: httpx.Client,
        method: str,
        url: str,
        *,
        allow: tuple[int, ...] = (),
        part: Part | None = None,
        **options: Any,
    ) -> Any:
        """The answer's JSON. None if it has none, or if its status is one to `allow`."""

        def send() -> Any:
            answer = client.request(method, url, content=part.chunks() if part else None, **options)
            if answer.is_success:
                return answer.json() if answer.content else None
            cause = f"{method} {answer.url.path} got {answer.status_code} {answer.text}"
            check_rate_limit(answer.status_code, answer.headers, cause)
            if answer.status_code not in allow:
                raise fault(self.target, cause, self._token)
            return None

        return with_retries(send, WAITS_S, LONGEST_WAIT_S)

    def _release(self, client: httpx.Client) -> Json:
        new = {
            "tag_name": TAG,
            "name": "PRISM top model",
            "body": f"The large files of `{FOLDER}/`, in the parts that its `{PARTS}` lists.",
            "target_commitish": self._branch,
        }
        found = self._call(client, "GET", f"{self._repo}/releases/tags/{TAG}", allow=(404,))
        return dict(found or self._call(client, "POST", f"{self._repo}/releases", json=new))

    def _assets(self, client: httpx.Client, release: Json) -> dict[str, Json]:
        url = f"{self._repo}/releases/{release['id']}/assets"
        assets: dict[str, Json] = {}
        for page in itertools.count(1):
            some = self._call(client, "GET", url, params={"per_page": PAGE, "page": page})
            assets |= {asset["name"]: asset for asset in some}
            if len(some) < PAGE:
                break
        return assets

    def _upload(
        self, client: httpx.Client, release: Json, assets: Mapping[str, Json], name: str, path: Path
    ) -> Iterator[Json]:
        """A part's name holds its hash, so a new one never has to take an old one's place."""
        size = path.stat().st_size
        for number, start in enumerate(range(0, size, PART_BYTES)):
            part = Part(path, start, min(PART_BYTES, size - start))
            sha256 = part.sha256()
            part_name = f"{name}.part{number:03}.{sha256[:16]}"
            asset = assets.get(part_name)
            if asset and (asset["state"], asset["size"]) != ("uploaded", part.size):
                self._delete_asset(client, asset)  # what an interrupted upload left
                asset = None
            asset = asset or self._call(
                client,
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

    def _delete_asset(self, client: httpx.Client, asset: Json) -> None:
        self._call(client, "DELETE", f"{self._repo}/releases/assets/{asset['id']}", allow=(404,))

    def _contents(self, path: str) -> str:
        return f"{self._repo}/contents/{quote(path)}"

    def _read(self, client: httpx.Client, path: str) -> Any:
        params = {"ref": self._branch}
        return self._call(client, "GET", self._contents(path), allow=(404,), params=params)

    def _sha(self, client: httpx.Client, path: str) -> str | None:
        found = self._read(client, path)
        return found["sha"] if isinstance(found, dict) else None

    def _listing(self, client: httpx.Client, folder: str) -> Iterator[tuple[str, str]]:
        """The path and blob id of every file under a folder."""
        for entry in self._read(client, folder) or []:
            if entry["type"] == "dir":
                yield from self._listing(client, entry["path"])
            else:
                yield entry["path"], entry["sha"]

    def _write(
        self, client: httpx.Client, path: str, data: bytes, sha: str | None, message: str
    ) -> None:
        blob = hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()
        content = base64.b64encode(data).decode()
        body = {"message": message, "content": content, "branch": self._branch}
        for tries in range(1, WRITE_TRIES + 1):
            stale = (409, 422) if tries < WRITE_TRIES else ()  # somebody else wrote it meanwhile
            sent = {**body, "sha": sha} if sha else body
            url = self._contents(path)
            if sha == blob or self._call(client, "PUT", url, allow=stale, json=sent):
                return
            sha = self._sha(client, path)

    def _delete(self, client: httpx.Client, path: str, sha: str, message: str) -> None:
        body = {"message": message, "sha": sha, "branch": self._branch}
        self._call(client, "DELETE", self._contents(path), allow=(404,), json=body)
