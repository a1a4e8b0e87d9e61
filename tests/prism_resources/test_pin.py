import os
import stat
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from prism_core.errors import OperatorFault
from prism_core.intake import DEFAULT_ENTRY, DEV_PIN_ID, DEV_PIN_SHA256, Bundle, new_files_patch
from prism_resources.pin import Pin, checkout, git, stage_dev_pin, staging, tree_hash
from tests.prism_core.intake.samples import (
    BUNDLE,
    ENTRY,
    PATCH,
    SAVED_PATCHES,
    TOML,
    VECTORS,
    refused,
)

EDIT = f"""diff --git a/{DEFAULT_ENTRY} b/{DEFAULT_ENTRY}
--- a/{DEFAULT_ENTRY}
+++ b/{DEFAULT_ENTRY}
@@ -2,2 +2,3 @@
{" "}
 RECIPE = "train_ft"
+from entry import build_model, train
""".encode()


def write(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(text.encode())


def pin_at(root):
    return Pin(pin_id=DEV_PIN_ID, root=root, content_sha256=tree_hash(root))


def with_files(files):
    return replace(BUNDLE, patch=PATCH + new_files_patch(files))


def run_git(folder, *arguments):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", *arguments]
    return subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True).stdout


@pytest.fixture
def pin(tmp_path):
    stage_dev_pin(tmp_path / "pin")
    return Pin(pin_id=DEV_PIN_ID, root=tmp_path / "pin", content_sha256=DEV_PIN_SHA256)


@pytest.fixture
def scratch_inside_a_checkout(tmp_path, monkeypatch):
    run_git(tmp_path, "init")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.mark.parametrize("case", VECTORS["tree_hash"], ids=lambda case: case["name"])
def test_tree_hash_vectors(case, tmp_path):
    write(tmp_path, case["files"])
    for link, target in case.get("symlinks", {}).items():
        (tmp_path / link).symlink_to(target)
    assert tree_hash(tmp_path) == case["sha256"]


@pytest.mark.parametrize("case", VECTORS["apply"])
def test_apply_vectors(case, tmp_path, monkeypatch):
    root, out = tmp_path / "pin", tmp_path / "out"
    write(root, case["files"])
    monkeypatch.setattr(Pin, "_check_manifest", lambda *_: None)  # the vector has no entry
    pin = Pin(pin_id=case["automodel_base"], root=root, content_sha256=case["tree_sha256_before"])
    bundle = Bundle(case["automodel_base"], case["automodel_patch"].encode())
    pin.build_tree(bundle, out)
    assert bundle.submission_id == case["submission_id"]
    assert pin.check(bundle).diffstat.model_dump(mode="json") == case["diffstat"]
    assert tree_hash(out) == case["tree_sha256_after"]
    assert tree_hash(root) == case["tree_sha256_before"]


def test_the_dev_pin_matches_its_published_hash(pin):
    assert tree_hash(pin.root) == DEV_PIN_SHA256


def test_staging_again_leaves_what_is_there(pin):
    write(pin.root, {"README.md": "mine"})
    stage_dev_pin(pin.root)
    assert (pin.root / "README.md").read_text() == "mine"


def test_two_stagings_at_once(tmp_path, monkeypatch):
    both_written, write_tree = threading.Barrier(2, timeout=30), staging.write_tree
    monkeypatch.setattr(staging, "write_tree", lambda *a: (write_tree(*a), both_written.wait()))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(stage_dev_pin, [tmp_path / "pin"] * 2))
    assert list(tmp_path.iterdir()) == [tmp_path / "pin"]
    assert tree_hash(tmp_path / "pin") == DEV_PIN_SHA256


def test_a_missing_checkout(tmp_path):
    with pytest.raises(OperatorFault, match="missing"):
        Pin(pin_id=DEV_PIN_ID, root=tmp_path / "absent", content_sha256="").check(BUNDLE)


def test_an_unchanged_checkout_is_hashed_once(pin, monkeypatch):
    hashed = []
    monkeypatch.setattr(checkout, "tree_hash", lambda root: hashed.append(root) or tree_hash(root))
    pin.verify()
    pin.check(BUNDLE)
    assert hashed == [pin.root]


def test_an_edit_that_keeps_size_and_mtime_is_noticed(pin):
    pin.verify()
    readme = pin.root / "README.md"
    before = readme.stat()
    readme.write_bytes(b"x" * before.st_size)
    os.utime(readme, ns=(before.st_atime_ns, before.st_mtime_ns))
    for _ in range(2):
        with pytest.raises(OperatorFault, match="altered"):
            pin.check(BUNDLE)


@pytest.mark.parametrize("save", SAVED_PATCHES.values(), ids=SAVED_PATCHES)
def test_a_saved_patch_applies_like_the_clean_one(pin, save):
    edited = (pin.root / DEFAULT_ENTRY).read_bytes() + b"from entry import build_model, train\n"
    applied = pin.check(Bundle(DEV_PIN_ID, save(PATCH + EDIT)))
    assert applied.files == {"entry.py": ENTRY.encode(), DEFAULT_ENTRY: edited}


def test_new_files_arrive_byte_for_byte(pin):
    files = {
        "empty file": "",
        "my dir/no newline.txt": "a\nb",
        'say "hi".txt': "\n",
        "caf\xe9.txt": "dos\r\nform\x0cfeed\u2028 \n\n",
        "nested.patch": PATCH.decode(),
    }
    expected = {path: text.encode() for path, text in (files | {"entry.py": ENTRY}).items()}
    assert pin.check(with_files(files)).files == expected


def test_a_patch_made_by_git_rebuilds_the_miners_tree(tmp_path):
    root, work, out = tmp_path / "pin", tmp_path / "work", tmp_path / "out"
    names = ("old name.py", "gone.py", "source.py", "run.sh", "kept.py")
    for folder in (root, work):
        write(folder, {name: f"# {name}\n" * 20 for name in names})
    run_git(work, "init")
    run_git(work, "add", ".")
    base = run_git(work, "write-tree").decode().strip()
    (work / "old name.py").unlink()
    (work / "gone.py").unlink()
    (work / "run.sh").chmod(0o755)
    new = {
        "n\xe9w name.py": "# old name.py\n" * 20 + "x = 1",
        "copy.py": "# source.py\n" * 20,
        "entry.py": ENTRY,
    }
    write(work, new)
    run_git(work, "add", ".")
    patch = run_git(work, "diff", "--cached", "--find-copies-harder", base)
    assert all(word in patch for word in (b"rename to", b"copy to", b"deleted file", b"new mode"))

    pin, bundle = pin_at(root), Bundle(DEV_PIN_ID, patch, TOML)
    pin.build_tree(bundle, out)
    assert tree_hash(out) == tree_hash(work)
    assert os.access(out / "run.sh", os.X_OK)
    assert pin.check(bundle).files.keys() == {*new, "run.sh"}


def test_the_built_tree_is_plain_and_readable_by_anyone(pin, tmp_path):
    write(pin.root, {".git/config": "x"})
    (pin.root / "link.md").symlink_to("README.md")
    out = tmp_path / "out"
    umask = os.umask(0o077)
    try:
        pin_at(pin.root).build_tree(with_files({"a/b/c": "x"}), out)
    finally:
        os.umask(umask)
    modes = {stat.filemode(path.lstat().st_mode) for path in (out, *out.rglob("*"))}
    assert modes == {"drwxr-xr-x", "-rw-r--r--"}
    assert (out / "link.md").read_bytes() == (pin.root / "README.md").read_bytes()
    assert not (out / ".git").exists()


def test_a_tree_is_never_built_over_other_files(pin):
    with pytest.raises(FileExistsError):
        pin.build_tree(BUNDLE, pin.root)


def test_an_unknown_pin(pin):
    with refused("pin", DEV_PIN_ID):
        pin.check(replace(BUNDLE, pin_id="automodel@v9"))


@pytest.mark.parametrize(
    ("bundle", "cause"),
    [
        (replace(BUNDLE, patch=EDIT.replace(b"RECIPE", b"OTHER")), "train_ft.py:2"),
        (replace(BUNDLE, patch=EDIT.replace(b"llm/", b"vlm/")), "No such file"),
        (with_files({"README.md": "x"}), "already exists"),
        (with_files({"README.md/a/b": "x"}), "README.md both a file and a folder"),
        (with_files({"nemo_automodel": "x"}), "nemo_automodel both a file and a folder"),
        (replace(BUNDLE, prism_toml=None), "train_ft.py does not define"),
        (replace(BUNDLE, prism_toml="entry = absent.py"), "entry absent.py is not a file"),
        (replace(BUNDLE, prism_toml=TOML + "config = a.yaml"), "model_config a.yaml is not"),
    ],
)
def test_patches_that_do_not_fit(pin, tmp_path, bundle, cause):
    with refused("patch", cause):
        pin.check(bundle)
    with refused("patch", cause):
        pin.build_tree(bundle, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_config_may_come_from_the_pin_unless_the_patch_moves_it(pin):
    bundle = replace(BUNDLE, prism_toml=TOML + "config = README.md")
    assert pin.check(bundle).files.keys() == {"entry.py"}
    move = b"diff --git a/README.md b/x\nrename from README.md\nrename to x\n"
    with refused("patch", "README.md is not a file"):
        pin.check(replace(bundle, patch=PATCH + move))


def test_a_patch_that_changes_nothing(pin):
    same = EDIT.replace(b"+2,3", b"+2,2").replace(b" RECIPE", b"-RECIPE")
    same = same.replace(b"from entry import build_model, train", b'RECIPE = "train_ft"')
    with refused("patch", "changes nothing"):
        pin.check(replace(BUNDLE, patch=same))


def test_copies_cannot_multiply_a_large_file(tmp_path):
    write(tmp_path, {"big": "x" * 2**20})
    copies = "".join(f"diff --git a/big b/{n}\ncopy from big\ncopy to {n}\n" for n in range(65))
    with refused("patch", "would write more than"):
        pin_at(tmp_path).check(replace(BUNDLE, patch=copies.encode()))


@pytest.mark.usefixtures("scratch_inside_a_checkout")
def test_a_patch_applies_inside_another_checkout(pin):
    assert pin.check(BUNDLE).files == {"entry.py": ENTRY.encode()}


@pytest.mark.usefixtures("scratch_inside_a_checkout")
def test_files_that_git_skips_are_not_the_miners_fault(pin, monkeypatch):
    environment = git._environment
    no_ceiling = {"GIT_CEILING_DIRECTORIES": ""}
    monkeypatch.setattr(git, "_environment", lambda tree: environment(tree) | no_ceiling)
    with pytest.raises(OperatorFault, match="reported success"):
        pin.check(BUNDLE)


def test_the_operators_git_settings_do_not_reach_the_patch(pin, tmp_path, monkeypatch):
    write(tmp_path, {".gitconfig": "[core]\nautocrlf = true\n"})
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / ".gitconfig"))
    assert pin.check(BUNDLE).files == {"entry.py": ENTRY.encode()}


@pytest.mark.parametrize(
    ("script", "timeout_s", "cause"),
    [
        (None, 30, "Install git"),
        ("exec /bin/sleep 30", 0.05, "finish"),
        ("kill -9 $$", 30, "killed"),
    ],
)
def test_a_broken_git_is_the_operators_fault(pin, tmp_path, monkeypatch, script, timeout_s, cause):
    if script:
        write(tmp_path, {"git": f"#!/bin/sh\n{script}\n"})
        (tmp_path / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(git, "TIMEOUT_S", timeout_s)
    with pytest.raises(OperatorFault, match=cause):
        pin.check(BUNDLE)


def test_a_patch_that_keeps_git_busy_is_the_miners_to_mend(pin, tmp_path, monkeypatch):
    write(tmp_path, {"git": "#!/bin/sh\nwhile :; do :; done\n"})
    (tmp_path / "git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(git, "CPU_S", 1)
    with refused("patch", "takes over 1 s to apply"):
        pin.check(BUNDLE)
