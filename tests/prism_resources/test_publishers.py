import itertools
import socket
import traceback
import tracemalloc
from types import SimpleNamespace

import httpx
import pytest
from pydantic import SecretStr

from prism_core.errors import OperatorFault
from prism_resources import http
from prism_resources.publishers import configured_publishers, github
from prism_resources.publishers.github import GitHubPublisher
from prism_resources.publishers.hub import HubPublisher
from prism_resources.settings import Settings
from tests.fakes.github import FakeGitHub
from tests.fakes.hub import FakeHub

pytestmark = pytest.mark.slow
LIMIT = 1000


@pytest.fixture(params=["github", "hub"])
def server(request, monkeypatch):
    """Fails the test if anything so much as looks up another host."""
    monkeypatch.setattr(github, "PART_BYTES", LIMIT - 1)
    resolve, elsewhere = socket.getaddrinfo, []

    def only_loopback(host, *args, **kwargs):
        if host != "127.0.0.1":
            elsewhere.append(host)
            raise OSError("not loopback")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    with FakeGitHub(LIMIT) if request.param == "github" else FakeHub() as server:
        yield server
    assert not elsewhere


on_github = pytest.mark.parametrize("server", ["github"], indirect=True)


def publisher(server):
    if isinstance(server, FakeHub):
        return HubPublisher(server.url, server.repo, SecretStr(server.token))
    return GitHubPublisher(server.url, server.repo, "main", SecretStr(server.token))


@pytest.fixture
def pack(tmp_path):
    def make(name):
        (tmp_path / name).write_bytes(name.encode() * 500)
        return {
            "README.md": name.encode(),
            f"sources/{name}/a b#.py": b"",
            "weights-00.safetensors": tmp_path / name,
        }

    return make


def contents(files):
    return {name: f if isinstance(f, bytes) else f.read_bytes() for name, f in files.items()}


def test_a_new_pack_replaces_the_old_and_repeating_it_writes_nothing(server, pack):
    for name in ("old", "new"):
        publisher(server).publish(pack(name), "message")
    assert server.download() == contents(pack("new"))
    server.requests.clear()
    publisher(server).publish(pack("new"), "message")
    assert not [
        each
        for each in server.requests
        if each.method in ("PUT", "DELETE") or "/commit/" in each.path or "/uploads/" in each.path
    ]


def test_a_failure_at_any_request_leaves_whole_weights_and_is_put_right(server, pack):
    old, new = pack("old"), pack("new")
    weights = [contents(each)["weights-00.safetensors"] for each in (old, new)]
    for failing in itertools.count():
        publisher(server).publish(old, "message")
        getattr(server, "objects", {}).clear()
        seen = itertools.count()

        def lose_the_answer(request, seen=seen, failing=failing):
            if next(seen) == failing:
                server.answer(request)
                return 400, {"message": "lost"}
            return None

        server.before = lose_the_answer
        try:
            publisher(server).publish(new, "message")
            break
        except OperatorFault:
            assert server.download()["weights-00.safetensors"] in weights
        publisher(server).publish(new, "message")
        assert server.download() == contents(new)
    assert failing >= 7
    assert len(getattr(server, "assets", "12")) == 2


@pytest.mark.parametrize("status", [403, 429])
def test_retry_after_is_honoured(server, pack, monkeypatch, status):
    slept = []
    monkeypatch.setattr(http, "time", SimpleNamespace(sleep=slept.append))

    def limit(request):
        if not slept and ("/uploads/" in request.path or "/commit/" in request.path):
            return status, {"message": "rate limit"}, {"Retry-After": 17}
        return None

    server.before = limit
    publisher(server).publish(pack("new"), "message")
    assert slept == [17] and server.download() == contents(pack("new"))


def test_a_token_that_the_server_echoes_is_not_in_the_error(server, pack):
    server.before = lambda request: (401, {"error": f"bad {request.headers['Authorization']}"})
    with pytest.raises(OperatorFault, match=r"401.*bad Bearer") as caught:
        publisher(server).publish(pack("new"), "message")
    assert server.token not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None


@on_github
def test_a_stale_sha_is_read_again(server, pack):
    publisher(server).publish(pack("old"), "message")

    def edit(request):
        if request.method == "PUT":
            server.files["top-model/README.md"], server.before = b"edited", lambda request: None

    server.before = edit
    publisher(server).publish(pack("new"), "message")
    assert server.download() == contents(pack("new"))


@on_github
def test_an_asset_left_half_uploaded_is_replaced(server, pack):
    publisher(server).publish(pack("new"), "message")
    server.add_asset(min(server.assets), b"ne", state="starter")
    publisher(server).publish(pack("new"), "message")
    assert server.download() == contents(pack("new"))


def test_a_file_over_2_gib_is_cut_under_the_limit_and_streamed(tmp_path, monkeypatch):
    """The transport only counts, because a server in this process would hold what it is sent."""
    path, sizes = tmp_path / "weights", []
    with path.open("wb") as file:
        file.truncate((2 << 30) + 1)
    monkeypatch.setattr(github.Part, "sha256", lambda part: "0" * 64)

    class Counting(httpx.BaseTransport):
        def handle_request(self, request):
            sizes.append(sum(map(len, request.stream)))
            return httpx.Response(201, json={"browser_download_url": ""})

    target = GitHubPublisher("http://127.0.0.1", "owner/name", "main", SecretStr("token"))
    release = {"upload_url": "http://127.0.0.1/assets"}
    target._client = httpx.Client(transport=Counting())
    tracemalloc.start()
    try:
        list(target._upload(release, {}, "weights", path))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sum(sizes) == (2 << 30) + 1 and max(sizes) < 2 << 30 and peak < 16 << 20


def test_a_target_is_off_without_a_token_and_a_missing_file_is_a_fault(tmp_path):
    settings = Settings(topmodel_hf_token_file=tmp_path / "token")
    with pytest.raises(OperatorFault, match="cannot read"):
        configured_publishers(settings)
    (tmp_path / "token").write_text("\ufeff\r\n")
    assert configured_publishers(settings) == []
    (tmp_path / "token").write_text("token\r\n")
    assert [type(each) for each in configured_publishers(settings)] == [HubPublisher]
