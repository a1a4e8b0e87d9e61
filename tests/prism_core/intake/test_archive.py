import io
import stat
import struct
import time
import tracemalloc
import zipfile

import pytest

from prism_core.intake import DEV_PIN_ID, Bundle, limits, read_zip, write_zip
from tests.prism_core.intake.samples import BUNDLE, MEMBERS, PATCH, TOML, refused, zipped

FLAGS, INFLATED_SIZE = 8, 24


def under(prefix):
    return {prefix + name: content for name, content in MEMBERS.items()}


def with_last_directory_field(data, offset, value):
    at = data.rindex(b"PK\x01\x02") + offset
    return data[:at] + value + data[at + len(value) :]


@pytest.fixture(scope="module")
def bomb():
    return zipped(MEMBERS | {"prism.toml": bytes(limits.MAX_INFLATED_BYTES)})


@pytest.mark.parametrize("bundle", [BUNDLE, Bundle("pin", b"\xef\xbb\xbfx\r\n", None)])
def test_round_trip(bundle):
    assert read_zip(write_zip(bundle)) == bundle


def test_packing_does_not_depend_on_the_clock(monkeypatch):
    first = write_zip(BUNDLE)
    monkeypatch.setattr(time, "time", lambda: 2e9)
    assert write_zip(BUNDLE) == first


@pytest.mark.parametrize(
    "members",
    [
        {"my run/": "", "my run/.DS_Store": "x", "__MACOSX/my run/._prism.toml": "x"}
        | under("my run/"),
        {"run\\": ""} | under("run\\"),
        {"./": ""} | under("./"),
        MEMBERS | {"requirements.txt": "x", "src/train.py": "x"},
        under("run/") | {"__pycache__/x.pyc": "x"},
    ],
    ids=["finder", "explorer", "dot-slash", "extra members", "pycache"],
)
def test_archives_as_people_pack_them(members):
    assert read_zip(zipped(members)) == BUNDLE


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_settings_as_windows_saves_them(encoding):
    saved = {"automodel.base": f"{DEV_PIN_ID} \r\n", "prism.toml": TOML.replace("\n", "\r\n")}
    bundle = read_zip(zipped(MEMBERS | {k: text.encode(encoding) for k, text in saved.items()}))
    assert (bundle.submission_id, bundle.entry) == (BUNDLE.submission_id, "entry.py")


def test_a_comment_in_a_legacy_encoding_is_harmless():
    manifest = f"# caf\xe9\n{TOML}".encode("cp1252")
    assert read_zip(zipped(MEMBERS | {"prism.toml": manifest})).entry == "entry.py"


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({}, "no files"),
        ({"architecture.py": "", "training.py": ""}, "1.x layout"),
        ({"automodel.base": DEV_PIN_ID}, "lacks automodel.patch"),
        ({"automodel.base.txt": "", "automodel.patch": PATCH}, "automodel.base.txt"),
        (under("a/b/"), "top level"),
    ],
)
def test_other_layouts(members, cause):
    with refused("unsupported_layout", cause):
        read_zip(zipped(members))


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        *[({name: ""}, "outside") for name in ("../x", "/x", "C:/x", "a\\..\\..\\x")],
        *[({"automodel.base": text}, "one pin id") for text in ("", "a b", "a\nb", "x" * 129)],
        ({"./automodel.patch": PATCH}, "appears twice"),
        ({"prism.toml": "entry\0"}, "NUL"),
        ({"prism.toml": "#" * (limits.MAX_MANIFEST_BYTES + 1)}, "larger than"),
        ({str(n): "" for n in range(limits.MAX_ZIP_MEMBERS)}, "members; the limit"),
    ],
)
def test_bad_members(members, cause):
    with refused("zip", cause):
        read_zip(zipped(MEMBERS | members))


def test_a_member_appended_under_the_same_name():
    buffer = io.BytesIO(zipped(MEMBERS))
    with zipfile.ZipFile(buffer, "a") as archive, pytest.warns(UserWarning, match="Duplicate"):
        archive.writestr("automodel.patch", "other")
    with refused("zip", "appears twice"):
        read_zip(buffer.getvalue())


def test_symlink():
    link = zipfile.ZipInfo("link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    with refused("zip", "symlink"):
        read_zip(zipped(MEMBERS | {link: "elsewhere"}))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not a ZIP"),
        (PATCH, "not a ZIP"),
        (zipped(MEMBERS)[:-30], "truncated"),
        (write_zip(BUNDLE).replace(b"build_model", b"build_modem"), "damaged"),
        (with_last_directory_field(zipped(MEMBERS), FLAGS, b"\x01"), "encrypted"),
        (zipped(MEMBERS, zipfile.ZIP_BZIP2), "compression method 12"),
    ],
    ids=["empty", "bare patch", "truncated", "corrupt", "encrypted", "bzip2"],
)
def test_unreadable_archives(data, cause):
    with refused("zip", cause):
        read_zip(data)


def test_the_inflated_limit_covers_all_members_together(bomb):
    with refused("zip", "inflates the archive past"):
        read_zip(bomb)


def test_a_bomb_that_understates_its_size_stays_within_the_limit(bomb, monkeypatch):
    monkeypatch.setattr("prism_core.intake.archive.MAX_INFLATED_BYTES", limits.MIB)
    liar = with_last_directory_field(bomb, INFLATED_SIZE, struct.pack("<I", 10))
    tracemalloc.start()
    try:
        with refused("zip", "damaged"):
            read_zip(liar)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * limits.MIB
