import subprocess

import pytest

from prism_core.intake import DEV_PIN_ID, read_zip
from prism_core.recipe import LIVE, RECIPES
from prism_examples import example_files
from prism_resources.pin import Pin, stage_dev_pin, tree_hash
from prism_resources.pin.tree import File, write_tree
from prism_services.kit import check, checkout


def git(folder, *arguments):
    identity = ["-c", "user.name=A", "-c", "user.email=a@b.invalid"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True)


def applied(tmp_path, archive):
    stage_dev_pin(root := tmp_path / "clean")
    pin = Pin(pin_id=DEV_PIN_ID, root=root, content_sha256=tree_hash(root))
    return pin.check(read_zip(archive.read_bytes()))


@pytest.mark.parametrize("name", ["dense", "hybrid"])
def test_a_new_checkout_inside_another_packs_to_its_reference(miner, tmp_path, name):
    git(tmp_path, "init", "--quiet")
    miner("init", "m", "--reference", name)
    miner("pack", "m")
    files = applied(tmp_path, tmp_path / "m/submission.zip").files
    assert files == {path: text.encode() for path, text in example_files(name).items()}
    assert git(tmp_path / "m", "log", "--format=%s") == f"{DEV_PIN_ID}\n"
    assert git(tmp_path, "ls-files") == ""


@pytest.mark.slow
def test_pack_takes_every_kind_of_change_and_no_litter_and_leaves_the_index(miner, tmp_path):
    miner("init", folder := tmp_path / "m")
    (folder / "committed.py").write_text("A = 1\n")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", "Mine")
    git(folder, "config", "diff.noprefix", "true")
    (folder / "README.md").unlink()
    (folder / "nemo_automodel/__init__.py").write_text("B = 2\n")
    (folder / "new naïve.py").write_bytes(b"C = 3\r\n")
    (folder / "__pycache__").mkdir()
    (folder / ".gitignore").write_text("notes.txt\n!*.key\n")
    for litter in ("__pycache__/a.pyc", "old.zip", "dev.key", ".env", "notes.txt", "out.bin"):
        (folder / litter).write_bytes(b"\0")
    index = (folder / ".git/index").read_bytes()

    packed = miner("pack", folder / "nemo_automodel", "--out", folder / "out.bin", "--json").json
    assert (folder / ".git/index").read_bytes() == index
    mine = {"committed.py", "README.md", "nemo_automodel/__init__.py", "new naïve.py"}
    assert {*packed["files"]} == mine | example_files("dense").keys()
    files = applied(tmp_path, folder / "out.bin").files
    assert files["new naïve.py"] == b"C = 3\r\n" and "README.md" not in files
    assert miner("pack", folder, "--out", folder / "out.bin", "--json").json == packed


def test_mistakes_are_named(miner, tmp_path):
    assert "prism miner init" in miner("pack", fails=True).err
    miner("init", "m")
    assert "not an empty folder" in miner("init", "m", fails=True).err
    (tmp_path / "m/weights.bin").write_bytes(b"\0\1")
    assert "weights.bin" in miner("pack", "m", fails=True).err
    (tmp_path / "m/weights.bin").unlink()
    (tmp_path / "m/prism.toml").write_bytes(b'\xef\xbb\xbfentry = "gone.py"\r\n')
    assert "gone.py is not a file" in miner("pack", "m", fails=True).err
    assert not (tmp_path / "m/submission.zip").exists()


def test_work_on_the_live_pin_is_checked_against_the_checkouts_copy(miner, tmp_path, monkeypatch):
    write_tree(source := tmp_path / "source", [("nemo_automodel/live.py", File(b"A = 1\n"))])
    recipe = LIVE.model_copy(update={"automodel_content_sha256": tree_hash(source)})
    monkeypatch.setitem(RECIPES, "live", recipe)
    monkeypatch.setattr(checkout, "LIVE", recipe)
    monkeypatch.setattr(check, "TRAIN_EXTRA", ("absent_library",))
    with monkeypatch.context() as live:
        live.setenv("PRISM_PROFILE", "live")
        live.setenv("PRISM_AUTOMODEL_PIN_DIR", str(source))
        miner("init", "m")
    (tmp_path / "m/nemo_automodel/live.py").write_text("A = 2\n")
    assert "nemo_automodel/live.py" in miner("pack", "m", "--json").json["files"]
    miner("check", "m/submission.zip")
    (tmp_path / "m/submission.zip").rename(tmp_path / "away.zip")
    assert f"no copy of {LIVE.automodel_pin_id}" in miner("check", "away.zip", fails=True).out
