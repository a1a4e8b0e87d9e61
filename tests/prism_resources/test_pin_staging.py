import io
import tarfile
import zipfile

import pytest

from prism_core.errors import PrismError
from prism_core.recipe import LIVE
from prism_resources.pin import archive, stage_pin, tree_hash
from tests.prism_resources.test_pin import run_git, write

LINKS = {
    "CLAUDE.md": "AGENTS.md",
    "skills": ".agents/skills",
    "pkg/up": "../CLAUDE.md",
    "gone": "x",
}
FILES = {"AGENTS.md": "a\n", ".agents/skills/one.md": "b\n", "pkg/run.sh": "$Format:%H$\n"}


def commit(folder):
    run_git(folder, "add", "-A")
    run_git(folder, "-c", "user.name=t", "-c", "user.email=t@example.invalid", "commit", "-m", "t")
    return run_git(folder, "rev-parse", "HEAD").decode().strip()


@pytest.fixture
def upstream(tmp_path):
    folder = tmp_path / "upstream"
    write(folder, FILES)
    for path, target in LINKS.items():
        (folder / path).symlink_to(target)
    (folder / "pkg/run.sh").chmod(0o755)
    run_git(folder, "init")
    return folder


@pytest.fixture
def recipe(upstream):
    terms = {
        "automodel_repo_url": upstream.as_uri(),
        "automodel_git_commit": commit(upstream),
        "automodel_content_sha256": tree_hash(upstream),
    }
    return LIVE.model_copy(update=terms)


@pytest.fixture
def out(tmp_path):
    (tmp_path / "pins").mkdir()
    return tmp_path / "pins" / "pin"


def assert_staged(out, recipe):
    assert tree_hash(out) == recipe.automodel_content_sha256
    assert [(out / path).read_text() for path in ("pkg/up", "skills/one.md")] == ["a\n", "b\n"]
    assert (out / "pkg/run.sh").stat().st_mode & 0o777 == 0o755
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize("from_folder", [False, True])
def test_git_gives_the_pinned_commit_as_a_checkout_would(
    upstream, recipe, out, from_folder, monkeypatch, tmp_path
):
    write(upstream, {".gitattributes": "AGENTS.md export-ignore\n*.sh export-subst\n"})
    recipe = recipe.model_copy(update={"automodel_git_commit": commit(upstream)})
    write(upstream, {"AGENTS.md": "later\n"})
    commit(upstream)
    write(tmp_path, {"gitconfig": "[core]\nautocrlf = true\n"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    shown = []
    source = str(upstream) if from_folder else None
    assert stage_pin(recipe, out, source=source, progress=shown.append)
    assert_staged(out, recipe)
    assert any("100%" in line for line in shown)


@pytest.mark.parametrize("prefix", ["", "Automodel-0.5.0/"])
@pytest.mark.parametrize("name", ["pin.tar.gz", "pin.zip"])
def test_an_archive_is_staged_with_or_without_a_wrapper(upstream, recipe, out, name, prefix):
    run_git(upstream, "archive", f"--prefix={prefix}", "-o", name, "HEAD")
    assert stage_pin(recipe, out, source=str(upstream / name))
    assert_staged(out, recipe)


def test_a_staged_pin_is_only_verified(recipe, out, tmp_path):
    out.mkdir()
    assert stage_pin(recipe, out)
    assert not stage_pin(recipe, out, source=str(tmp_path / "absent"))
    write(out, {"AGENTS.md": "altered"})
    with pytest.raises(PrismError, match="is altered"):
        stage_pin(recipe, out)
    assert (out / "AGENTS.md").read_text() == "altered"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"automodel_content_sha256": "0" * 64}, "Nothing was staged"),
        ({"automodel_git_commit": "1" * 40}, "could not get the pin's commit"),
    ],
)
def test_a_source_without_the_pin_leaves_nothing(recipe, out, change, message):
    with pytest.raises(PrismError, match=message):
        stage_pin(recipe.model_copy(update=change), out)
    assert list(out.parent.iterdir()) == []


def write_tar(path, members):
    """A member is bytes for a file, or text for a link."""
    with tarfile.open(path, "w:gz") as file:
        for name, content in members:
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname, content = tarfile.SYMTYPE, content, b""
            info.size = len(content)
            file.addfile(info, io.BytesIO(content))


def write_zip(path, members):
    with zipfile.ZipFile(path, "w") as file:
        for name, content in members:
            info = zipfile.ZipInfo(name)
            info.external_attr = (0o120777 if isinstance(content, str) else 0o100644) << 16
            file.writestr(info, content, zipfile.ZIP_DEFLATED)


@pytest.mark.parametrize("pack", [write_tar, write_zip])
@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([("../escaped", b"x")], "not a path inside"),
        ([("{pins}/escaped", b"x")], "not a path inside"),
        ([("w/a", b""), ("w/link", "../secret")], "leads out"),
        ([("link", "/secret")], "leads out"),
        ([("a", b""), ("d/.here", "."), ("d/link", ".here/../../secret")], "leads out"),
        ([("link", ".."), ("link/escaped", b"x")], "beneath a file or a link"),
        ([("a", b"1"), ("./a", b"2")], "twice"),
        ([("a", "b"), ("b", "a")], "loop"),
        ([("a", b""), ("d/again", "..")], "loop"),
        ([(".big", bytes(2 << 20))], "unpacks to over"),
        ([("a", bytes(400_000)), ("b", "a"), ("c", "a")], "unpacks to over"),
        ([(f".{number}", b"") for number in range(501)], "unpacks to over"),
    ],
)
def test_a_bad_archive_is_refused(tmp_path, out, monkeypatch, pack, members, message):
    monkeypatch.setattr(archive, "MAX_BYTES", 1 << 20)
    monkeypatch.setattr(archive, "MAX_ENTRIES", 500)
    pack(tmp_path / "bad", [(name.format(pins=out.parent), content) for name, content in members])
    with pytest.raises(archive.BadArchive, match=message):
        stage_pin(LIVE, out, source=str(tmp_path / "bad"))
    assert list(out.parent.iterdir()) == []


@pytest.mark.parametrize("pack", [write_tar, write_zip])
def test_half_an_archive_is_refused(tmp_path, out, pack):
    pack(tmp_path / "half", [("a", b"text")])
    (tmp_path / "half").write_bytes((tmp_path / "half").read_bytes()[:40])
    with pytest.raises(archive.BadArchive, match="not a whole"):
        stage_pin(LIVE, out, source=str(tmp_path / "half"))
