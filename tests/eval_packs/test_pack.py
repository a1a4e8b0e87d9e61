import hashlib
import json
import shutil

import pytest

from eval_packs import Pack
from eval_packs.pack.tasks import GROUPS, task
from prism_core.errors import PrismError

PIQA = "g2/piqa.jsonl"


@pytest.fixture
def folder(dev_pack, tmp_path):
    return shutil.copytree(dev_pack.path, tmp_path / "pack")


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def test_the_digest_is_the_manifests_hash_wherever_the_pack_lies(folder, dev_pack):
    pack = Pack.open(folder)
    assert (pack.tier, pack.groups) == ("public_dev", GROUPS)
    assert pack.digest == dev_pack.digest
    assert pack.digest == hashlib.sha256((folder / "manifest.json").read_bytes()).hexdigest()


def test_a_folder_without_a_manifest_is_not_a_pack(tmp_path):
    with pytest.raises(PrismError, match="is not a pack"):
        Pack.open(tmp_path)


def test_a_missing_file_is_named(folder):
    (folder / PIQA).unlink()
    with pytest.raises(PrismError, match=f"Cannot read .*{PIQA}"):
        Pack.open(folder)


def test_an_edit_is_caught_even_after_opening(folder):
    pack = Pack.open(folder)
    (folder / PIQA).write_text((folder / PIQA).read_text().replace('"gold":0', '"gold":1'))
    with pytest.raises(PrismError, match="SHA-256"):
        Pack.open(folder)
    with pytest.raises(PrismError, match="SHA-256"):
        pack.items(task("g2", "piqa"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(format=2), "not a format 1 pack manifest"),
        (lambda m: m.update(protocol="older"), "built for protocol 'older'"),
        (lambda m: m["groups"].clear(), "lists no group"),
        (lambda m: m["files"].clear(), "differs in g1/code"),
        (lambda m: m.update(tier="private"), "differs in mirror/g2/arc_challenge"),
        (lambda m: m["files"].pop(PIQA), f"differs in {PIQA}"),
        (lambda m: m["files"].update({"../x": m["files"][PIQA]}), r"differs in \.\./x"),
        (lambda m: m["files"][PIQA].update(rows=3), "16 rows, but its manifest says 3"),
    ],
)
def test_a_wrong_manifest_is_refused(folder, change, message):
    edit_manifest(folder, change)
    with pytest.raises(PrismError, match=message):
        Pack.open(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lines: lines[:1] * 401, "401 rows; a pack file holds 1 to 400"),
        (lambda lines: lines[:1] * 2, "same source row twice"),
        (lambda lines: [lines[0], b"{}\n"], "line 2"),
    ],
)
def test_bad_rows_are_refused_even_under_a_true_hash(folder, change, message):
    lines = change((folder / PIQA).read_bytes().splitlines(keepends=True))
    (folder / PIQA).write_bytes(b"".join(lines))
    sha256 = hashlib.sha256(b"".join(lines)).hexdigest()
    edit_manifest(folder, lambda m: m["files"][PIQA].update(rows=len(lines), sha256=sha256))
    with pytest.raises(PrismError, match=message):
        Pack.open(folder)
