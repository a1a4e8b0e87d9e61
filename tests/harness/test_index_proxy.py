"""The proxy between an install jail and the package index, against an index on loopback."""

import contextlib
import hashlib
import html
import re
import socket
import threading
from dataclasses import dataclass
from http.client import HTTPConnection, IncompleteRead
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from harness.examiner.install import index_proxy
from harness.examiner.install.index_proxy import IndexProxy
from harness.protocol.report import Download


def sha256(data):
    return hashlib.sha256(data).hexdigest()


@dataclass
class Reply:
    body: bytes = b""
    status: int = 200
    headers: dict | None = None
    """By default, the body's true length."""


class Index(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), IndexHandler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/simple/"
        self.replies, self.asked = {}, []

    def publish(self, name, data, **reply):
        page = self.replies.setdefault(f"/simple/{name.partition('-')[0]}/", Reply())
        page.body += f'<a href="../../pool/{name}#sha256={sha256(data)}">{name}</a>'.encode()
        self.replies[f"/pool/{name}"] = Reply(data, **reply)
        return Download(name=name, bytes=len(data), sha256=sha256(data))


class IndexHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        reply = self.server.replies.get(self.path, Reply(status=404))
        self.send_response(reply.status)
        headers = {"Content-Length": len(reply.body)} if reply.headers is None else reply.headers
        for name, value in headers.items():
            self.send_header(name, value)
        with contextlib.suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(reply.body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def running_index():
    with pytest.MonkeyPatch.context() as patch, Index() as index:
        patch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=index.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield index
        finally:
            index.shutdown()


@pytest.fixture
def index():
    with running_index() as index:
        yield index


@pytest.fixture
def proxy(index):
    return IndexProxy(index.url, limit_bytes=1000)


def ask(address, path, method="GET"):
    with contextlib.closing(HTTPConnection("unused")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(str(address))
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read()


def routes(address, project):
    return re.findall(r'href="([^"#]*)', ask(address, f"/simple/{project}/")[1].decode())


def test_a_listed_file_is_served_and_hashed(index, proxy):
    published = index.publish("toy-1.0.tar.gz", b"contents")
    with proxy.serving() as address:
        [route] = routes(address, "Toy")
        assert ask(address, route) == ask(address, route) == (200, b"contents")
    assert (proxy.downloads, proxy.outage, proxy.excess) == ([published], None, None)
    assert not address.parent.exists()


def test_links_are_rewritten_and_keep_what_pip_chooses_by(index, proxy, tmp_path):
    index.replies["/simple/my-toy/"] = Reply(status=301, headers={"Location": "/moved/here/"})
    index.replies["/moved/here/"] = Reply(
        f"""<a href="toy-1%2Bcpu.whl#sha256=ab" data-requires-python="&gt;=3.9"
               data-core-metadata="true">one</a>
            <base href="/pool/"><a href="toy-2.whl?signed=1" data-yanked>two</a>
            <a href="{tmp_path.as_uri()}/toy-3.whl">local</a><a href="http://[">broken</a>
        """.encode()
    )
    index.replies["/moved/here/toy-1%2Bcpu.whl"] = Reply(b"one")
    index.replies["/pool/toy-2.whl?signed=1"] = Reply(b"two")
    with proxy.serving() as address:
        page = html.unescape(ask(address, "/simple/My_Toy/")[1].decode())
        assert [ask(address, route)[1] for route in routes(address, "my-toy")] == [b"one", b"two"]
    assert re.sub(r"/files/\w+/", "", page).splitlines()[1:] == [
        '<a data-requires-python=">=3.9" href="toy-1%2Bcpu.whl#sha256=ab">toy-1+cpu.whl</a>',
        '<a data-yanked="" href="toy-2.whl">toy-2.whl</a>',
    ]


def test_nothing_else_is_passed_on(index, proxy):
    index.publish("toy-1.0.tar.gz", b"contents")
    with proxy.serving() as address:
        [route] = routes(address, "toy")
        for path in (
            *("/", "/simple/", "/simple/../", "/simple/%2e%2e/", "/simple/toy/?query"),
            *("/simple/toy/../../pool/toy-1.0.tar.gz", "/pool/toy-1.0.tar.gz"),
            *(f"{index.origin}/simple/toy/", f"{route}.metadata", f"{route}?query"),
        ):
            assert ask(address, path)[0] == 404, path
        for method in ("POST", "PUT", "HEAD", "CONNECT"):
            assert ask(address, route, method)[0] == 501
    assert index.asked == ["/simple/toy/"]


@pytest.mark.parametrize("headers", [None, {}], ids=["announced", "unannounced"])
def test_downloads_are_capped_together(index, proxy, headers):
    for version, size in enumerate((600, 400, 1)):
        index.publish(f"toy-{version}.tar.gz", bytes(size), headers=headers)
    with proxy.serving() as address:
        *fitting, last = routes(address, "toy")
        assert [len(ask(address, route)[1]) for route in fitting] == [600, 400]
        assert proxy.excess is None
        assert ask(address, last) != (200, bytes(1))
        assert ask(address, "/simple/toy/")[0] == 413
    assert (proxy.excess, proxy.outage) == ("the downloads take over 1,000 bytes", None)


def test_pages_are_capped_together(index, monkeypatch):
    monkeypatch.setattr(index_proxy, "MAX_PAGE_BYTES", 100)
    index.replies["/simple/toy/"] = Reply(b" " * 60)
    with IndexProxy(index.url, limit_bytes=1000).serving() as address:
        assert [ask(address, "/simple/toy/")[0] for _ in range(2)] == [200, 413]


@pytest.mark.parametrize(
    ("status", "passed_on"), [(403, 403), (404, 404), (429, 503), (500, 503), (502, 503)]
)
def test_only_a_failing_index_is_an_outage_and_only_until_it_recovers(
    index, proxy, status, passed_on
):
    index.replies["/simple/toy/"] = Reply(status=status)
    with proxy.serving() as address:
        assert ask(address, "/simple/toy/")[0] == passed_on
        assert ask(address, "/simple/other/")[0] == 404
        assert (proxy.outage is not None) == (passed_on == 503)
        index.replies["/simple/toy/"] = Reply()
        assert ask(address, "/simple/toy/")[0] == 200
    assert proxy.outage is None


def test_a_download_that_the_index_cuts_short_is_an_outage(index, proxy):
    index.publish("toy-1.0.tar.gz", b"half", headers={"Content-Length": 8})
    with proxy.serving() as address, pytest.raises(IncompleteRead):
        ask(address, routes(address, "toy")[0])
    assert "toy-1.0.tar.gz: its answer ended 4 bytes early" in proxy.outage


def test_a_client_that_hangs_up_is_no_outage_and_what_it_got_is_recorded(index):
    data = bytes(8 << 20)
    index.publish("toy-1.0.tar.gz", data)
    proxy = IndexProxy(index.url, limit_bytes=len(data))
    with proxy.serving() as address, socket.socket(socket.AF_UNIX) as client:
        [route] = routes(address, "toy")
        client.connect(str(address))
        client.sendall(f"GET {route} HTTP/1.0\r\n\r\n".encode())
        with client.makefile("rb") as reply:
            reply.read(1000)
    [download] = proxy.downloads
    assert 0 < download.bytes < len(data)
    assert (download.sha256, proxy.outage) == (sha256(data[: download.bytes]), None)
