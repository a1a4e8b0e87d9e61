"""A miner's packages, installed by the real pip in a real jail from an index on loopback."""

import inspect
import io
import json
import os
import socket
import tarfile
import zipfile
from importlib.metadata import version
from types import SimpleNamespace
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest

from harness.examiner.install import dependencies
from harness.examiner.install.dependencies import install_dependencies
from harness.examiner.session import Session
from harness.jail.seccomp_jail.jail import best_kind
from harness.protocol.frames import Channel
from harness.protocol.layout import RunFolder
from harness.protocol.order import CorpusCut, Host, Limits, Order, Submitted, Timeouts
from harness.protocol.report import Probe, RunFailed
from prism_core.lifecycle import SlotState, Status
from prism_core.outcome import Score
from tests.fakes.container import in_container, needs_root
from tests.harness.conftest import plan
from tests.harness.test_index_proxy import running_index, sha256
from tests.support import pipeline
from tests.support.toys import toy

PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


def wheel(name, source="", release="1.0", requires=()):
    """The file name and bytes of a wheel of one module. Build backends use it too."""
    info = f"{name}-{release}.dist-info"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {release}"]
    files = {
        f"{name}/__init__.py": source,
        f"{info}/METADATA": "\n".join([*metadata, *(f"Requires-Dist: {r}" for r in requires), ""]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return f"{name}-{release}-py3-none-any.whl", data.getvalue()


def backend(expression, preamble=""):
    """A build backend whose wheel is `expression`, evaluated as it builds."""
    return f"""import io, pathlib, zipfile
{inspect.getsource(wheel)}
{preamble}
def build_wheel(folder, config_settings=None, metadata_directory=None):
    name, data = {expression}
    pathlib.Path(folder, name).write_bytes(data)
    return name
"""


def sdist(name, backend_source, build_requires=()):
    project = PYPROJECT.replace("[]", str([*build_requires]))
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for path, text in {"pyproject.toml": project, "backend.py": backend_source}.items():
            member = tarfile.TarInfo(f"{name}-1.0/{path}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return f"{name}-1.0.tar.gz", data.getvalue()


@pytest.fixture
def index():
    with running_index() as index:
        yield index


@pytest.fixture
def folder(tmp_path):
    folder = RunFolder(tmp_path / ("longer-than-the-path-of-a-socket-may-be" * 3))
    folder.tree.mkdir(parents=True)
    folder.results.mkdir()
    Host().write(folder.host)
    return folder


@pytest.fixture
def install(folder, index):
    def install(text, manifest="requirements.txt", encoding="utf-8", **changes):
        (folder.tree / manifest).write_bytes(text.encode(encoding))
        corpus = CorpusCut(
            path=str(folder.root / "corpus.parquet"), sha256="", train_rows=1, val_rows=1
        )
        subject = Submitted(
            base="pin", entry="e.py", config=None, plan=plan(), corpus=corpus, dependencies=manifest
        )
        probe = Probe(file="probe", host="probe.invalid", token="token", canary="canary")
        order = Order(
            subject=subject, probes={"train": probe}, **{"package_index": index.url, **changes}
        )
        return install_dependencies(folder, order, "train", SimpleNamespace())

    return install


def failure(call, *arguments, **changes):
    with pytest.raises(RunFailed) as raised:
        call(*arguments, **changes)
    return raised.value.failure.stage, raised.value.failure.reason


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["", "# nothing\r\n\r\n  # at all\r\n"])
def test_a_manifest_of_comments_starts_no_jail(install, folder, text, encoding):
    assert install(text, encoding=encoding) is None
    assert not folder.log("train").exists() and not folder.dependencies.exists()


@pytest.mark.slow
def test_a_model_uses_its_packages_in_training_and_in_the_exam(make_platform, index):
    published = [
        index.publish(*wheel("gain", "from unit import ONE", requires=["unit", "torch"])),
        index.publish(*wheel("unit", "ONE = 1.0")),
    ]
    scaled = """
    import gain

    class Scaled(Bigram):
        def forward(self, ids):
            return gain.ONE * super().forward(ids)

    def build_model(ctx):
        return Scaled(ctx["vocab_size"])
    """
    platform = make_platform(package_index=index.url)
    row = pipeline.run(platform, toy(scaled, {"requirements.txt": "gain\n"}))
    assert row.status is Status.TERMINATED, row.error_detail
    assert isinstance(row.outcome, Score) and row.outcome.value > 0
    report = pipeline.metrics(platform, row.id)["dependencies"]
    assert report["downloads"] == [download.model_dump() for download in published]
    assert (report["manifest"], len(report["installed_sha256"])) == ("requirements.txt", 64)
    assert len(index.asked) == 4  # once for both phases, and never for torch


@pytest.mark.slow
def test_a_bad_requirement_shows_the_log_and_leaves_the_slot_open(make_platform, index):
    platform = make_platform(package_index=index.url)
    row = pipeline.run(platform, toy(files={"requirements.txt": "absent==1.0\n"}))
    assert (row.status, row.retry_count) == (Status.FAILED, 0)
    assert "at stage install_deps: pip could not install requirements.txt" in row.error_detail
    assert "No matching distribution found for absent==1.0" in row.error_detail
    assert pipeline.slot(platform, row.id).state is SlotState.OPEN


@pytest.mark.slow
def test_a_newer_release_than_ours_is_installed_from_a_utf16_manifest(install, folder, index):
    index.publish(*wheel("base58", "NEW = True", release="99"))
    report = install(f"# newer\r\nbase58>{version('base58')}\r\n", encoding="utf-16")
    installed = sorted(path.name for path in folder.dependencies.iterdir())
    assert installed == ["base58", "base58-99.dist-info"]
    files = [path for path in folder.dependencies.rglob("*") if path.is_file()]
    assert report.installed_files == len(files)
    assert report.installed_bytes == sum(path.stat().st_size for path in files)


@pytest.mark.slow
def test_a_pyproject_is_built_from_a_copy_of_the_tree(install, folder, index):
    published = index.publish(*wheel("unit"))
    source = backend("wheel('mine', requires=['unit'])", "pathlib.Path('litter').touch()")
    (folder.tree / "backend.py").write_text(source)
    assert install(PYPROJECT, "pyproject.toml", "utf-8-sig").downloads == [published]
    assert (folder.dependencies / "mine").is_dir() and (folder.dependencies / "unit").is_dir()
    assert not (folder.tree / "litter").exists()


@pytest.mark.slow
def test_build_code_finds_no_data_and_reaches_only_the_index(install, folder, index):
    private = [folder.root / "corpus.parquet", folder.exam]
    for path in private:
        path.touch()
    with running_index() as other:
        name, data = wheel("outside")
        other.publish(name, data)
        url = f"{other.origin}/pool/{name}"
        looking = f"""
import json, os, urllib.request

def reaches(url):
    try:
        urllib.request.urlopen(url, timeout=5).close()
    except OSError:
        return False
    return True

def look():
    return json.dumps({{
        "shared": sorted(os.listdir("/prism")),
        "data": [os.path.exists(path) for path in {list(map(str, private))!r}],
        "index": reaches(os.environ["PIP_INDEX_URL"] + "curious/"),
        "other": reaches({url!r}),
    }})
"""
        index.publish(*sdist("curious", backend("wheel('curious', look())", looking)))
        install("curious")
        assert json.loads((folder.dependencies / "curious/__init__.py").read_text()) == {
            "shared": ["index", "tree"],
            "data": [False, False],
            "index": True,
            "other": False,
        }
        assert failure(install, f"outside @ {url}") == ("install_deps", "crashed")
        assert "Connection refused" in folder.log("train").read_text()
        assert other.asked == []
        with urlopen(url) as response:
            assert response.read() == data


@pytest.mark.slow
@needs_root
def test_in_the_seccomp_jail_a_build_reaches_the_index_and_nothing_else(install, folder, index):
    folder.exam.touch()
    looking = f"""
import _socket, os, urllib.request

def works(attempt, *arguments):
    try:
        attempt(*arguments)
    except OSError:
        return False
    return True

def connect(address):
    _socket.socket().connect(address)

def look():
    import unit
    return repr([
        works(urllib.request.urlopen, os.environ["PIP_INDEX_URL"] + "curious/"),
        works(urllib.request.urlopen, {index.url + "/curious/"!r}),
        works(connect, ("127.0.0.1", {urlsplit(index.url).port})),
        works(open, {str(folder.exam)!r}),
    ])
"""
    # The build needs a package too, which a pip inside pip fetches.
    looking += "def get_requires_for_build_wheel(config_settings=None): return ['unit']"
    published = [
        index.publish(*sdist("curious", backend("wheel('curious', look())", looking))),
        index.publish(*wheel("unit", repr(os.urandom(1 << 20).hex()))),
    ]
    assert in_container(install, "curious", jail=best_kind()).downloads == published
    installed = sorted(path.name for path in folder.dependencies.iterdir())
    assert installed == ["curious", "curious-1.0.dist-info"]
    seen = (folder.dependencies / "curious/__init__.py").read_text()
    assert seen == "[True, False, False, False]"


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "reason"), [(100, "download_limit"), (10_000, "install_limit")])
def test_sizes_are_capped(install, folder, index, limit, reason):
    assert 100 < index.publish(*wheel("big", "#" * 20_000)).bytes < 10_000
    limits = Limits(dependency_bytes=limit)
    assert failure(install, "big", limits=limits) == ("install_deps", reason)
    assert not folder.dependencies.exists() and not list(folder.scratch.iterdir())


@pytest.mark.slow
def test_an_index_that_is_down_is_our_fault(install):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/simple/"
        assert failure(install, "unit", package_index=url) == ("index", "index_unavailable")


@pytest.mark.slow
def test_a_build_that_hangs_runs_out_of_time(install, index):
    index.publish(*sdist("stuck", "import time\ntime.sleep(600)"))
    timeouts = Timeouts(install_s=2)
    assert failure(install, "stuck", timeouts=timeouts) == ("install_deps", "timeout")


def receive(destination, *paths, size=4):
    """Store what a jail sends that announces `size` bytes for each path, and then sends four."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        jail = Channel(theirs)
        for path in paths:
            jail.send({"kind": "file", "path": path, "size": size, "executable": path == "run"})
            jail.send({"kind": "chunk"}, b"data")
        jail.send({"kind": "installed"})
        session = Session(None, Channel(ours), {})
        session.enter("install_deps", 10)
        return dependencies.receive_packages(session, destination, limit_bytes=100)


def test_files_are_hashed_and_readable_by_all_whatever_the_umask(tmp_path):
    before = os.umask(0o077)
    try:
        stored = receive(tmp_path / "out", "run", "a/b")
    finally:
        os.umask(before)
    listing = f"a/b\0{sha256(b'data')}\0run\0{sha256(b'data')}\0"
    assert stored == dependencies.Packages(files=2, size=8, sha256=sha256(listing.encode()))
    modes = [(tmp_path / "out" / name).stat().st_mode & 0o777 for name in ("", "a", "a/b", "run")]
    assert modes == [0o755, 0o755, 0o644, 0o755]


@pytest.mark.parametrize(
    "paths",
    [
        *(["../escaped"], ["a/../../escaped"], ["{tmp}/escaped"], [""], ["a//b"], ["./a"], ["a\0"]),
        *(["a" * 256], ["a/" * 32 + "a"], [("é" * 100 + "/") * 6 + "a"]),
        *(["a", "a"], ["a", "a/b"], ["a/b", "a"]),
    ],
    ids=lambda paths: ascii(paths)[:30],
)
def test_a_bad_path_is_refused(tmp_path, paths):
    paths = [path.format(tmp=tmp_path) for path in paths]
    assert failure(receive, tmp_path / "out", *paths) == ("install_deps", "bad_path")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_files_and_folders_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(dependencies, "MAX_ENTRIES", 3)
    assert receive(tmp_path / "fits", "a/b", "a/c").files == 2
    assert failure(receive, tmp_path / "over", "a/b", "c/d") == ("install_deps", "install_limit")


def test_a_file_cannot_outgrow_its_announced_size(tmp_path):
    assert failure(receive, tmp_path / "out", "a", size=3) == ("install_deps", "protocol")


@pytest.mark.slow
def test_a_source_package_builds_against_the_pods_torch(install, folder, index):
    source = backend('wheel("fused", repr(torch.__version__))', preamble="import torch")
    index.publish(*sdist("fused", source))
    install("fused\n")
    assert (folder.dependencies / "fused/__init__.py").read_text() == repr(version("torch"))


@pytest.mark.slow
def test_a_build_backend_that_the_pod_lacks_is_still_fetched(install, folder, index):
    index.publish(*wheel("rarebackend", backend('wheel("built")')))
    needs = '[build-system]\nrequires = ["rarebackend"]\nbuild-backend = "rarebackend"\n'
    install(needs, manifest="pyproject.toml")
    assert (folder.dependencies / "built").is_dir()
    assert not (folder.dependencies / "rarebackend").exists()
