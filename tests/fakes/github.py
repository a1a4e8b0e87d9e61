"""GitHub's contents and releases APIs, on the loopback interface."""

import base64
import hashlib
import itertools
import json
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, unquote, urlsplit
from urllib.request import urlopen

from tests.fakes.loopback import serve


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: object
    body: bytes


class StandIn:
    """Use as a context manager. `before(request)` may return (status, body, headers) to answer."""

    token = "planted-token-5f1c9e77"

    def __enter__(self):
        self.requests, self.before = [], lambda request: None
        self._server, self.url = serve(_Handler, stand_in=self)
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def is_authorised(self, request):
        return request.headers.get("Authorization") == f"Bearer {self.token}"


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        url, stand_in = urlsplit(self.path), self.server.stand_in
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = dict(parse_qsl(url.query))
        request = Request(self.command, unquote(url.path), query, self.headers, body)
        stand_in.requests.append(request)
        status, body, *headers = stand_in.before(request) or stand_in.answer(request)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(*headers)}.items():
            self.send_header(name, value)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_DELETE = serve  # noqa: N815

    def log_message(self, *_):
        pass


def fetch(url):
    with urlopen(url) as answer:
        return answer.read()


def blob_id(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


MISSING = 404, {"message": "Not Found"}


class FakeGitHub(StandIn):
    """One repository. `files` maps paths to bytes, and `assets` maps names to their records."""

    repo = "owner/prism"

    def __init__(self, asset_limit=2 << 30):
        self.files, self.assets, self.release = {}, {}, None
        self.asset_limit, self._ids = asset_limit, itertools.count(1)

    def download(self):
        """The published pack, with its parts fetched, checked and joined."""
        pack = {path.removeprefix("top-model/"): data for path, data in self.files.items()}
        for name, parts in json.loads(pack.pop("PARTS.json"))["files"].items():
            pieces = [fetch(part["url"]) for part in parts]
            found = [hashlib.sha256(piece).hexdigest() for piece in pieces]
            assert found == [part["sha256"] for part in parts]
            pack[name] = b"".join(pieces)
        return pack

    def add_asset(self, name, data, state="uploaded"):
        url = f"{self.url}/download/{name}"
        record = {"id": next(self._ids), "name": name, "size": len(data), "state": state}
        self.assets[name] = {**record, "browser_download_url": url}, data
        return self.assets[name][0]

    def answer(self, request):
        if request.path.startswith("/download/"):
            found = self.assets.get(request.path.removeprefix("/download/"))
            return (200, found[1]) if found else MISSING
        if not self.is_authorised(request):
            return 401, {"message": "Bad credentials"}
        match request.method, request.path.removeprefix(f"/repos/{self.repo}/").split("/"):
            case _, ["contents", *path]:
                return self._contents(request, "/".join(path))
            case "GET", ["releases", "tags", tag]:
                is_there = self.release and self.release["tag_name"] == tag
                return (200, self.release) if is_there else MISSING
            case "POST", ["releases"] if self.release is None:
                self.release = {
                    **json.loads(request.body),
                    "id": 7,
                    "upload_url": f"{self.url}/uploads/7/assets{{?name,label}}",
                    "html_url": f"{self.url}/release",
                }
                return 201, self.release
            case "GET", ["releases", "7", "assets"]:
                size, page = int(request.query["per_page"]), int(request.query["page"])
                return 200, [each for each, _ in self.assets.values()][(page - 1) * size :][:size]
            case "POST", ["", "uploads", "7", "assets"]:
                name = request.query["name"]
                if name in self.assets or not 0 < len(request.body) < self.asset_limit:
                    return 422, {"message": "Validation Failed"}
                return 201, self.add_asset(name, request.body)
            case "DELETE", ["releases", "assets", id]:
                self.assets = {k: v for k, v in self.assets.items() if v[0]["id"] != int(id)}
                return 204, b""
        return MISSING

    def _contents(self, request, path):
        sha = blob_id(self.files[path]) if path in self.files else None
        if request.method == "GET":
            found = {"type": "file", "path": path, "sha": sha} if sha else self._folder(path)
            return (200, found) if found else MISSING
        body = json.loads(request.body)
        if sha and "sha" not in body:
            return 422, {"message": '"sha" wasn\'t supplied.'}
        if body.get("sha") != sha:
            return 409, {"message": f"{path} does not match {body['sha']}"}
        if request.method == "DELETE":
            del self.files[path]
        else:
            self.files[path] = base64.b64decode(body["content"])
        return 200 if sha else 201, {"commit": {"sha": f"{next(self._ids):040}"}}

    def _folder(self, folder):
        inside = [path[len(folder) + 1 :] for path in self.files if path.startswith(f"{folder}/")]
        return [
            {"type": "file", "path": path, "sha": blob_id(self.files[path])}
            if path in self.files
            else {"type": "dir", "path": path, "sha": "0" * 40}
            for path in sorted({f"{folder}/{each.split('/')[0]}" for each in inside})
        ]
