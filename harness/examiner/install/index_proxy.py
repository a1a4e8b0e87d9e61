"""The install jail's one way out: a read-only view of the package index, on a Unix socket.

A client chooses a project's name, or one of the files that the index listed for such a name.
Nothing else of its request, neither host nor query nor header, is passed on.
"""

import contextlib
import functools
import hashlib
import html
import re
import socketserver
import tempfile
import threading
from collections.abc import Iterator
from html.parser import HTMLParser
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urldefrag, urljoin, urlsplit
from urllib.request import Request, urlopen

from harness.examiner.install.package_list import PackageList, project_name
from harness.protocol.report import Download

PROJECT_PAGE = re.compile(r"/simple/([A-Za-z0-9][A-Za-z0-9._-]{0,199})/")
KEPT_ATTRIBUTES = ("data-requires-python", "data-yanked")
MAX_PAGE_BYTES = 256 << 20
"""The limit on all index pages together, because their links are kept in memory."""
CHUNK_BYTES = 1 << 20
TIMEOUT_S = 30


class Refused(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


class IndexProxy:
    """Answers one request at a time, so a jail can tie up no more than one thread."""

    def __init__(
        self, index_url: str, *, limit_bytes: int, packages: PackageList | None = None
    ) -> None:
        self._packages = packages
        self.excess: str | None = None
        """Says which size limit was passed, if any. Nothing is served after that."""
        self._index_url = index_url.rstrip("/")
        self._limits = {"downloads": limit_bytes, "index pages": MAX_PAGE_BYTES}
        self._spent = dict.fromkeys(self._limits, 0)
        self._listed: dict[str, tuple[str, str]] = {}
        self._outages: dict[str, str] = {}
        self._downloads: set[Download] = set()

    @property
    def downloads(self) -> list[Download]:
        """The files that were served. A download that broke off is listed as far as it got."""
        return sorted(self._downloads, key=lambda each: (each.name, each.bytes, each.sha256))

    @property
    def outage(self) -> str | None:
        """How the index failed a request, unless a later try of that request succeeded."""
        return next(iter(self._outages.values()), None)

    @contextlib.contextmanager
    def serving(self) -> Iterator[Path]:
        """Serve, and yield the socket's path. Other users can reach it only through a mount."""
        # Not in the run's folder or TMPDIR: the path of a socket has to fit in 108 bytes.
        with tempfile.TemporaryDirectory(prefix="prism-index-", dir="/tmp") as private:
            address = Path(private, "socket")
            handler = functools.partial(_Client, self)
            with socketserver.UnixStreamServer(str(address), handler) as server:
                address.chmod(0o666)
                threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
                try:
                    yield address
                finally:
                    server.shutdown()

    def answer(self, client: "_Client") -> None:
        if self.excess:
            raise Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        if project := PROJECT_PAGE.fullmatch(client.path):
            self._send_page(client, project[1])
        elif listed := self._listed.get(unquote(client.path)):
            self._send_file(client, *listed)
        else:
            raise Refused(HTTPStatus.NOT_FOUND)

    def _send_page(self, client: "_Client", project: str) -> None:
        name = project_name(project)
        with self._fetch(f"{self._index_url}/{name}/", name, "text/html") as response:
            source = b"".join(self._read(response, "index pages"))
        page = _Page(response.url)
        page.feed(source.decode(errors="replace"))
        anchors = [
            self._offer(name, url, attributes)
            for url, attributes in page.links
            if not self._packages or self._packages.offers(name, _file_name(url))
        ]
        body = "\n".join(["<!DOCTYPE html>", *anchors]).encode()
        if self._packages:
            self._packages.note_page(name, body)
        client.begin("text/html; charset=utf-8", len(body))
        client.write(body)

    def _offer(self, project: str, link: str, attributes: dict[str, str | None]) -> str:
        """Make a listed file reachable, and return our own anchor for it."""
        url, fragment = urldefrag(link)
        name = _file_name(url)
        route = f"/files/{hashlib.sha256(url.encode()).hexdigest()[:32]}/{name}"
        self._listed[route] = project, url
        kept = {key: attributes[key] or "" for key in KEPT_ATTRIBUTES if key in attributes}
        kept["href"] = quote(route) + (f"#{fragment}" if fragment else "")
        written = " ".join(f'{key}="{html.escape(value)}"' for key, value in kept.items())
        return f"<a {written}>{html.escape(name)}</a>"

    def _send_file(self, client: "_Client", project: str, url: str) -> None:
        name, digest, size = _file_name(url), hashlib.sha256(), 0
        with self._fetch(url, name, "*/*") as response, tempfile.TemporaryFile() as copy:
            self._require_room("downloads", response.length or 0)
            client.begin("application/octet-stream", response.length)
            try:
                for chunk in self._read(response, "downloads"):
                    digest.update(chunk)
                    size += len(chunk)
                    copy.write(chunk)
                    client.write(chunk)
            finally:
                self._downloads.add(
                    file := Download(name=name, bytes=size, sha256=digest.hexdigest())
                )
                if self._packages:
                    self._packages.note_file(project, file, copy)

    @contextlib.contextmanager
    def _fetch(self, url: str, name: str, accept: str) -> Iterator[HTTPResponse]:
        self._outages.pop(url, None)
        request = Request(quote(url, safe="%/:?&=+@!$,;[]"), headers={"Accept": accept})
        try:
            with urlopen(request, timeout=TIMEOUT_S) as response:
                yield response
        except (OSError, HTTPException) as error:
            if isinstance(error, HTTPError):
                error.close()
                if error.code < 500 and error.code != HTTPStatus.TOO_MANY_REQUESTS:
                    raise Refused(error.code) from None
            self._outages[url] = f"the package index failed to serve {name}: {error}"
            raise Refused(HTTPStatus.SERVICE_UNAVAILABLE) from None

    def _read(self, response: HTTPResponse, account: str) -> Iterator[bytes]:
        while chunk := response.read1(CHUNK_BYTES):
            self._require_room(account, len(chunk))
            self._spent[account] += len(chunk)
            yield chunk
        if response.length:
            raise ConnectionError(f"its answer ended {response.length:,} bytes early")

    def _require_room(self, account: str, size: int) -> None:
        if self._spent[account] + size > self._limits[account]:
            self.excess = f"the {account} take over {self._limits[account]:,} bytes"
            raise Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)


class _Client(BaseHTTPRequestHandler):
    """Handles one request. The base class refuses every method but GET."""

    timeout = TIMEOUT_S

    def __init__(self, proxy: IndexProxy, *arguments: Any) -> None:
        self._proxy = proxy
        self._begun = False
        with contextlib.suppress(OSError):  # it hung up
            super().__init__(*arguments)

    def do_GET(self) -> None:
        try:
            self._proxy.answer(self)
        except Refused as refused:
            if not self._begun:
                self.send_error(refused.status)

    def begin(self, content_type: str, length: int | None) -> None:
        self._begun = True
        lines = ["HTTP/1.0 200 OK", f"Content-Type: {content_type}"]
        if length is not None:
            lines.append(f"Content-Length: {length}")
        self.write("\r\n".join([*lines, "", ""]).encode())

    def write(self, data: bytes) -> None:
        try:
            self.wfile.write(data)
        except OSError:  # which must not pass for a failure of the index
            raise Refused(HTTPStatus.REQUEST_TIMEOUT) from None

    def log_message(self, format: str, *arguments: object) -> None:
        """Log nothing, so that a jail's words stay out of the examiner's log."""


class _Page(HTMLParser):
    """Collects the web links of a project's page, made absolute, with their attributes."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self.links: list[tuple[str, dict[str, str | None]]] = []
        self._base = url

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        if not (href := attributes.get("href")):
            return
        with contextlib.suppress(ValueError):  # not a URL
            url = urljoin(self._base, href)
            if tag == "base":
                self._base = url
            elif tag == "a" and urlsplit(url).scheme in ("http", "https"):
                self.links.append((url, attributes))


def _file_name(url: str) -> str:
    return unquote(urlsplit(url).path).rpartition("/")[2]
