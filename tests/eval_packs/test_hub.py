"""The Hub path, through the real `datasets` library, against a stand-in on loopback.

Builds run in a child process, because the libraries read their endpoint once, on import.
"""

import gzip
import hashlib
import io
import json
import re
import socket
import subprocess
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pyarrow
import pytest
from pyarrow import parquet

from eval_packs import Pack, build_pack
from eval_packs.build.builder import Sampler
from eval_packs.build.hub import CORPORA, read_archive, read_array
from eval_packs.build.sources import Supply
from eval_packs.pack.files import Source
from eval_packs.pack.items import fingerprint
from eval_packs.pack.rows import Row
from eval_packs.pack.tasks import TASKS, HelmetFiles, HubSplit, task
from prism_core.errors import PrismError
from tests.conftest import ROOT

pytestmark = pytest.mark.slow

COMMIT = "c0ffee" + "0" * 34
LONGBENCH, CODEPARROT = "zai-org/LongBench-v2", "codeparrot/codeparrot-clean"
CHILD = """
import sys
from pathlib import Path
from eval_packs import build_pack
from prism_core.errors import PrismError

def loopback_only(event, args):
    if event == "socket.getaddrinfo" and args[0] != "127.0.0.1":
        raise OSError(f"this test may not reach {args[0]}")

sys.addaudithook(loopback_only)
try:
    WORK
except PrismError as error:
    sys.exit(str(error))
"""
BUILD = 'build_pack(Path(sys.argv[1]), tier="private", seed=b"seed", rows=4, groups=sys.argv[2:])'
BUILD_AT_HOME = """
    import functools
    from prism_resources.platform import Platform
    from prism_resources.settings import Settings
    from prism_services.foundations import packs

    packs.build_pack = functools.partial(build_pack, groups=["g5"])
    platform = Platform(Settings(home=Path(sys.argv[1])))
    for step in sys.argv[2:]:
        pack = packs.build_and_adopt(platform, "public", rows=4, newest_commits=step == "newest")
        print(*{file.source.revision for file in pack.manifest.files.values()})
"""


class Hub(BaseHTTPRequestHandler):
    """Serves `server.repos`, {repository: {file: bytes}}, and files only at `server.commits`."""

    def answer(self):
        form = parse_qs(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
        match unquote(urlsplit(self.path).path).strip("/").split("/"):
            case ["api", "datasets", owner, _, "auth-check"] | [
                "datasets",
                owner,
                _,
                "resolve",
                *_,
            ] if owner in self.server.gated:
                self.send(401, b"", {"X-Error-Code": "GatedRepo"})
            case ["api", "datasets", _, _, "revision", commit] if commit not in self.server.commits:
                self.send(404, b"", {"X-Error-Code": "RevisionNotFound"})
            case ["api", "datasets", owner, name, *rest] if f"{owner}/{name}" in self.server.repos:
                self.describe(f"{owner}/{name}", rest, form.get("paths"))
            case ["datasets", owner, name, "resolve", commit, *file] if (
                commit in self.server.commits
            ):
                self.server.read_at.add(commit)
                self.serve(self.server.repos[f"{owner}/{name}"].get("/".join(file)))
            case _:
                self.send(404, b"", {"X-Error-Code": "RepoNotFound"})

    do_GET = do_HEAD = do_POST = answer  # noqa: N815

    def describe(self, repo, rest, paths):
        body = {"id": repo, "sha": rest[1] if rest[:1] == ["revision"] else self.server.commits[-1]}
        if rest and rest[0] in ("tree", "paths-info"):
            body = [
                {"type": "file", "path": name, "size": len(data), "oid": COMMIT}
                for name, data in self.server.repos[repo].items()
                if (name in paths if paths else name.startswith("/".join(rest[2:])))
            ]
            folders = {each["path"].rpartition("/")[0] for each in body} - {"", "/".join(rest[2:])}
            body += [{"type": "directory", "path": name, "oid": COMMIT} for name in folders]
        self.send(200, json.dumps(body).encode(), {})

    def serve(self, data):
        if data is None:
            self.send(404, b"", {"X-Error-Code": "EntryNotFound"})
        elif span := self.headers.get("Range"):
            start, end = map(int, span.removeprefix("bytes=").split("-"))
            self.send(206, data[start : end + 1], {})
        else:
            self.send(200, data, {"ETag": hashlib.sha256(data).hexdigest()})

    def send(self, status, body, headers):
        self.send_response(status)
        commit = next((c for c in self.server.commits if c in self.path), self.server.commits[-1])
        for header in {"Content-Length": len(body), "X-Repo-Commit": commit, **headers}.items():
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *args):
        """Keep requests out of the test's output."""


def dev_source(dev_rows, name):
    return [json.loads(line) for line in (dev_rows / f"{name}.jsonl").read_text().splitlines()]


def helmet_archive(dev_rows, corpora=CORPORA, flawed=()):
    """Each question four times over: at two depths, in the files of 50 and of 105 passages."""
    scored, demos = dev_source(dev_rows, "helmet_rag"), dev_source(dev_rows, "helmet_demos")
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as tar:
        for n, corpus in enumerate(corpora):
            for k, rows in {1000: demos, 3: demos, 50: scored, 105: scored}.items():
                versions = [
                    {"question": row["question"], "answers": row["answers"], "ctxs": passages}
                    for row in rows[n::4]
                    for passages in (row["ctxs"], row["ctxs"][::-1])
                ]
                lines = "\n".join(
                    map(json.dumps, [*(flawed if n == 0 else ()), *versions])
                ).encode()
                member = tarfile.TarInfo(f"data/kilt/{corpus}-dev-multikilt_1000_k{k}_dep6.jsonl")
                member.size = len(lines)
                tar.addfile(member, io.BytesIO(lines))
    return data.getvalue()


def publish(repos, configs, hub, rows):
    """A source with further splits has only four rows in its first, and the rest in its last."""
    if hub.repo == LONGBENCH:
        repos[hub.repo] = {"data.json": json.dumps(rows, indent=4).encode()}
        return
    if hub.repo == CODEPARROT:
        lines = "".join(json.dumps({"content": row["text"]}) + "\n" for row in rows)
        repos[hub.repo] = {"file-000000000001.json.gz": gzip.compress(lines.encode())}
        return
    splits = dict.fromkeys([hub.split, *hub.further], rows[:4]) | {
        (hub.split, *hub.further)[-1]: rows[4:] if hub.further else rows
    }
    files, listed = repos.setdefault(hub.repo, {}), []
    for split, held in splits.items():
        file, data = f"{hub.data_dir or hub.config}/{split}.parquet", io.BytesIO()
        parquet.write_table(pyarrow.Table.from_pylist(held), data)
        files[file] = data.getvalue()
        listed.append({"split": split, "path": file})
    if hub.config:
        configs.setdefault(hub.repo, []).append({"config_name": hub.config, "data_files": listed})
        files["README.md"] = f"---\nconfigs: {json.dumps(configs[hub.repo])}\n---\n".encode()


@pytest.fixture
def hub(dev_rows):
    repos, configs = {"princeton-nlp/HELMET": {"data.tar.gz": helmet_archive(dev_rows)}}, {}
    for each in TASKS:
        if isinstance(each.hub, HubSplit):
            for split in filter(None, [each.hub, each.hub.if_denied]):
                publish(repos, configs, split, dev_source(dev_rows, each.local))
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.repos, server.gated, server.commits, server.read_at = repos, set(), [COMMIT], set()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def build_from(port, folder, *arguments, work=BUILD):
    env = {
        "HF_ENDPOINT": f"http://127.0.0.1:{port}",
        "HF_HOME": str(folder / "cache"),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    }
    command = [sys.executable, "-c", CHILD.replace("WORK", work), folder / "pack", *arguments]
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=120)


def test_every_source_is_streamed_and_its_commit_recorded(hub, tmp_path, dev_rows):
    result = build_from(hub.server_port, tmp_path, "g1", "g2", "g5")
    assert result.returncode == 0, result.stderr
    pack = Pack.open(tmp_path / "pack")
    local = build_pack(tmp_path / "l", tier="private", seed=b"seed", rows=4, source_dir=dev_rows)
    for each in TASKS:
        source = pack.manifest.files[each.file].source
        assert (source.origin, source.name, source.revision) == ("hub", each.hub.repo, COMMIT)
        assert list(map(fingerprint, pack.items(each))) == list(map(fingerprint, local.items(each)))
        if isinstance(each.hub, HubSplit):
            assert pack.public_twin(each) == local.public_twin(each)
    assert pack.manifest.files["g2/arc_easy.jsonl"].source.further == ["test", "train"]
    assert tuple(item.corpus for item in pack.public_twin(task("g5", "helmet_rag"))) == CORPORA


def test_a_home_holds_each_source_to_its_first_commit_until_told_otherwise(hub, tmp_path):
    def build(*steps):
        hub.read_at.clear()
        return build_from(hub.server_port, tmp_path, *steps, work=BUILD_AT_HOME)

    assert build("usual").stdout.split() == [COMMIT]
    hub.commits.append(later := "1a7e" * 10)
    assert (build("usual").stdout.split(), hub.read_at) == ([COMMIT], {COMMIT})
    hub.commits.remove(COMMIT)
    assert re.search(f"no longer has commit {COMMIT}.*newest_commits", build("usual").stderr)
    assert build("newest", "usual").stdout.split() == [later, later]


def test_each_gated_source_has_its_fallback(hub, tmp_path):
    hub.gated |= {"allenai", "bigcode"}
    result = build_from(hub.server_port, tmp_path, "g1")
    assert result.returncode == 0, result.stderr
    files = Pack.open(tmp_path / "pack").manifest.files
    assert files["g1/prose.jsonl"].source.name == "Salesforce/wikitext"
    assert files["g1/code.jsonl"].source.name == CODEPARROT


def test_flawed_public_rows_are_skipped_and_counted(hub, tmp_path, dev_rows):
    rows, sound = dev_source(dev_rows, "longbench"), dev_source(dev_rows, "helmet_rag")[0]
    publish(hub.repos, {}, HubSplit(LONGBENCH), [rows[0] | {"choice_C": ""}, *rows])
    flaws = [{"question": ""}, {"question": "a", "answers": []}, {"question": "b", "ctxs": []}]
    archive = helmet_archive(dev_rows, flawed=[sound | flaws[0]])
    hub.repos["princeton-nlp/HELMET"]["data.tar.gz"] = archive
    result = build_from(hub.server_port, tmp_path, "g5")
    assert result.returncode == 0, result.stderr
    files = Pack.open(tmp_path / "pack").manifest.files
    for name in ("mirror/g5/natural_mcq", "mirror/g5/helmet_rag", "g5/helmet_demos"):
        assert "passed over 1 " in files[f"{name}.jsonl"].note
    sampler = sampler_of("helmet_rag", [*(sound | flaw for flaw in flaws), *many(sound, 4)])
    assert [item.row for item in sampler.first(4)] == [3, 4, 5, 6] and sampler.passed_over == 3


def many(row, count):
    return [row | {"question": f"question {n}"} for n in range(count)]


def sampler_of(name, rows):
    source = Source(origin="hub", name="a/b", labels="upstream")
    placed = (Row(f"row {n}", values) for n, values in enumerate(rows))
    return Sampler(task("g5", name), Supply(source, placed))


def test_a_source_that_is_mostly_bad_stops_the_build(dev_rows):
    sound = many(dev_source(dev_rows, "longbench")[0], 4)
    bad = [sound[0] | {"choice_A": " "}] * 5
    with pytest.raises(PrismError, match=r"5 of the 9 rows .* row 0: .*choice_A"):
        sampler_of("natural_mcq", [*bad, *sound]).first(4)
    sampler = sampler_of("natural_mcq", [*sound, *bad])
    sampler.first(2)
    with pytest.raises(PrismError, match="5 of the 7 rows"):
        sampler.draw(2, b"seed")


def test_a_json_array_is_read_a_row_at_a_time():
    file = io.BytesIO(json.dumps([{"context": "x" * 2**20}] * 40).encode())
    rows = read_array(file, "data.json")
    assert next(rows).place == "data.json, row 0" and file.tell() < 10 * 2**20
    assert len(list(rows)) == 39


def test_a_helmet_archive_that_lacks_a_corpus_is_refused(dev_rows):
    with pytest.raises(PrismError, match="no popqa file with 50 passages"):
        read_archive(io.BytesIO(helmet_archive(dev_rows, CORPORA[:3])), [HelmetFiles((50,))])


def test_a_repository_that_is_gone_fails_the_whole_build(hub, tmp_path):
    del hub.repos["Rowan/hellaswag"]
    result = build_from(hub.server_port, tmp_path, "g2")
    assert result.stderr.splitlines()[-1].startswith("Cannot read Rowan/hellaswag")
    assert not (tmp_path / "pack").exists()


def test_an_unreachable_hub_is_one_message_that_suggests_local_files(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        result = build_from(deaf.getsockname()[1], tmp_path, "g2")
    (message,) = result.stderr.splitlines()
    assert message.startswith("Cannot read EleutherAI/lambada_openai")
    assert "--from DIR" in message
