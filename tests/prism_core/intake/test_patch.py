import pytest

from prism_core.intake import DiffStat, diffstat, file_class, limits, new_files_patch, parse_patch
from prism_core.intake.patch_header import PatchLines
from tests.prism_core.intake.samples import MAIL_HEAD, PATCH, SAVED_PATCHES, VECTORS, refused

HEAD = "diff --git a/m.py b/m.py\n"
MARKERS = "--- a/m.py\n+++ b/m.py\n"
HUNK = "@@ -1,2 +1,2 @@\n-a\n+b\n c\n"
EDIT = HEAD + MARKERS + HUNK
BARE = "--- a/other.py\n+++ b/other.py\n" + HUNK


def parse(text):
    return parse_patch(text.encode())


def adding(path):
    return f"diff --git a/{path} b/{path}\nnew file mode 100644\n"


@pytest.mark.parametrize("case", VECTORS["apply"])
def test_diffstat_vectors(case):
    stat = diffstat(case["automodel_patch"].encode())
    assert stat.model_dump(mode="json") == case["diffstat"]
    assert DiffStat.model_validate(case["diffstat"]) == stat


@pytest.mark.parametrize(("path", "expected"), VECTORS["file_class"].items())
def test_file_class_vectors(path, expected):
    assert file_class(path) == expected


@pytest.mark.parametrize("save", SAVED_PATCHES.values(), ids=SAVED_PATCHES)
def test_a_saved_patch_parses_like_the_clean_one(save):
    assert parse_patch(save(EDIT.encode() + PATCH)) == parse_patch(EDIT.encode() + PATCH)


def test_a_series_of_mails():
    series = MAIL_HEAD + EDIT.encode() + b"-- \n2.39.5\n\n" + MAIL_HEAD + PATCH
    assert [section.path for section in parse_patch(series)] == ["m.py", "entry.py"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (EDIT.replace("a/m", "i/m").replace("b/m", "w/m"), ("modify", "m.py", "m.py")),
        (HEAD + "old mode 100644\nnew mode 100755\n", ("modify", "m.py", "m.py")),
        (HEAD + "deleted file mode 100644\n", ("delete", "m.py", "m.py")),
        (adding("x b/y z"), ("add", "x b/y z", "x b/y z")),
        (
            'diff --git a/x y "b/caf\\303\\251"\nrename from x y\nrename to "caf\\303\\251"\n',
            ("rename", "x y", "caf\xe9"),
        ),
        ("diff --git a/x b/y\nsimilarity index 100%\ncopy from x\ncopy to y\n", ("copy", "x", "y")),
    ],
)
def test_kinds_of_change(text, expected):
    [section] = parse(text)
    assert (section.change, section.source, section.path) == expected


def test_content_that_looks_like_a_header_is_content():
    hunk = "@@ -1,2 +1,3 @@\n--- a/x\n+++ b/x\n+Binary files a and b differ\n GIT binary patch\n"
    [section] = parse(HEAD + MARKERS + hunk)
    assert (section.added, section.deleted) == (2, 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("x\n", "no `diff --git` header"),
        (BARE, "line 1: .* no `diff --git` header"),
        (EDIT + BARE, "line 8: .* no `diff --git` header"),
        (EDIT + "-- \n2.39.5\n" + BARE, "no `diff --git` header"),
        (EDIT + "\n" + HUNK, "no `diff --git` header"),
        (HEAD + BARE, "differs from"),
        (EDIT.replace("+++ b/m.py", "+++ b/other.py"), "differs from"),
        (EDIT.replace("+++ b/m.py", "+++ /dev/null"), "differs from"),
        (EDIT + "+by hand\n", "past the announced end"),
        (HEAD + "old mode 100644\nnew mode 100755\nrename old x\n", "past the announced end"),
        (EDIT.removesuffix(" c\n"), "fewer lines"),
        (EDIT.replace("-a\n", "-a\n-a\n"), "more lines"),
        (HEAD + MARKERS, "expected a hunk"),
        (HEAD + MARKERS + "@@ -3,0 +4 @@\n+x\n", "-U0"),
        (HEAD, "no change"),
        (EDIT.replace("\n", "  \n"), "ends in spaces"),
        (EDIT.replace("+b\n", "\x1b[32m+b\x1b[m\n"), "line 6: .* colour codes"),
        ('diff --git a/x b/"y"z\nrename from x\nrename to "y"z\n', "does not name"),
        (HEAD + "rename from m.py\n", "incomplete"),
        (HEAD + "copy from m.py\ncopy from x\ncopy to m.py\n", "repeats"),
        (HEAD + "copy from x\ncopy to m.py\n", "does not name"),
        ("diff --git pkg/m.py pkg/m.py\nnew file mode 100644\n", "--no-prefix"),
        *[(adding(path), "leaves the tree") for path in ("../x", "x/../../y", "/x", "\\x", "C:x")],
        ("diff --git /x /x\nnew file mode 100644\n", "leaves the tree"),
        ('diff --git "a/\\056\\056/x" "b/\\056\\056/x"\nnew file mode 100644\n', "leaves the tree"),
        ("diff --git a/../x b/y\ncopy from ../x\ncopy to y\n", "leaves the tree"),
    ],
)
def test_malformed_or_escaping(text, cause):
    with refused("zip", cause):
        parse(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEAD + "new file mode 120000\n", "symlink"),
        (HEAD + "old mode 100644\nnew mode 120000\n", "symlink"),
        (HEAD + "index 123..456 120000\n" + MARKERS + HUNK, "symlink"),
        (HEAD + "new file mode 0120777\n", "not a regular file"),
        (HEAD + "new file mode 160000\n", "submodule"),
        (HEAD + "index 123..456\nGIT binary patch\nliteral 0\n", "binary"),
        (HEAD + "Binary files a/m.py and b/m.py differ\n", "binary"),
        (EDIT + "Binary files a/x and b/x differ\n", "binary"),
        (EDIT.replace("+b\n", "+\0\n"), "line 6 holds a NUL"),
        (adding(".git/config"), "dot-path"),
        (adding("x/.env"), "dot-path"),
        (adding("x//y"), "empty"),
        ('diff --git "a/x\\n" "b/x\\n"\nnew file mode 100644\n', "unprintable"),
        ('diff --git "a/\\377" "b/\\377"\nnew file mode 100644\n', "unprintable"),
        (adding("x" * 256), "longer than"),
        pytest.param(adding("x " * 2000), "over 255 bytes", id="long header"),
        (adding("x/" * 32 + "y"), "levels deep"),
    ],
)
def test_forbidden_content(text, cause):
    with refused("patch", cause):
        parse(text)


@pytest.mark.parametrize(
    ("encoding", "cause"), [("utf-16", "UTF-16"), ("utf-16-be", "UTF-16"), ("cp1252", "line 6")]
)
def test_other_encodings(encoding, cause):
    with refused("patch", cause):
        parse_patch(EDIT.replace("+b\n", "+\xe9\n").encode(encoding))


def test_the_size_limit_is_exact():
    largest = b"x" * (limits.MAX_PATCH_BYTES - len(PATCH) - 1) + b"\n" + PATCH
    assert len(parse_patch(largest)) == 1
    with refused("patch", "2,097,152"):
        parse_patch(b"x" + largest)


@pytest.mark.parametrize("filler", ["\n", " \r\n", "words\n", "--- a\n"])
def test_prose_is_passed_over_without_a_step_for_each_line(filler, monkeypatch):
    steps, peek = [], PatchLines.peek
    monkeypatch.setattr(PatchLines, "peek", lambda lines: steps.append(1) or peek(lines))
    with refused("zip", "line 20010: .* no `diff --git` header"):
        parse(filler * 10_000 + EDIT + "\n-- \n" + filler * 10_000 + BARE)
    assert len(steps) < 100


def test_the_section_limit_is_exact():
    most = new_files_patch({f"f{n}": "" for n in range(512)})
    assert len(parse_patch(most)) == 512
    with refused("patch", "more than 512"):
        parse_patch(most + PATCH)


def test_new_files_make_the_same_patch_in_any_order():
    assert new_files_patch({"a": "1", "b": "2"}) == new_files_patch({"b": "2", "a": "1"})
