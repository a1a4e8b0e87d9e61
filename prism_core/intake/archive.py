"""Reads and writes the ZIP form of a bundle, in memory. No member is ever written to disk."""

import io
import stat
from zipfile import ZIP_STORED, ZipFile, ZipInfo

from prism_core.archive_members import ZIP_DAMAGE, kind_of
from prism_core.errors import Refusal
from prism_core.intake.bundle import Bundle, assemble
from prism_core.intake.limits import MAX_INFLATED_BYTES, MAX_ZIP_MEMBERS
from prism_core.intake.text import decode_saved, excerpt

BASE, PATCH, MANIFEST = "automodel.base", "automodel.patch", "prism.toml"

_LEGACY_MEMBERS = {"architecture.py", "training.py", "train.py"}
_PROBLEMS = {
    "escaping": "points outside the archive. Pack it by a relative path",
    "link": "is a symlink. Pack the file that it points to",
    "encrypted": "is encrypted. Pack it without a password",
    "odd_compression": "uses compression method {method}. Pack it with Deflate",
}
_UNIX = 3


def read_zip(data: bytes) -> Bundle:
    """Returns the bundle in an archive. Members that are no part of a bundle are ignored."""
    try:
        with ZipFile(io.BytesIO(data)) as archive:
            files = _unwrap(_inflate(archive, _members(archive.infolist())))
    except ZIP_DAMAGE as error:
        cause = "a truncated or damaged ZIP" if data.startswith(b"PK") else "not a ZIP archive"
        raise Refusal(
            "zip", f"The upload is {cause}. Pack it again and send the whole file, as binary."
        ) from error
    _check_layout(set(files))
    manifest = decode_saved(files[MANIFEST]) if MANIFEST in files else None
    return assemble(decode_saved(files[BASE]), files[PATCH], manifest)


def write_zip(bundle: Bundle) -> bytes:
    """Returns the bundle as an archive that carries no trace of when or where it was packed."""
    files = {BASE: f"{bundle.pin_id}\n".encode(), PATCH: bundle.patch}
    if bundle.prism_toml is not None:
        files[MANIFEST] = bundle.prism_toml.encode()
    buffer = io.BytesIO()
    with ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            member = ZipInfo(name)  # dated 1980
            member.create_system = _UNIX
            member.external_attr = (stat.S_IFREG | 0o644) << 16
            archive.writestr(member, content, ZIP_STORED)  # deflate differs between zlib builds
    return buffer.getvalue()


def holds_only_a_bundle(data: bytes) -> bool:
    """Returns whether an archive that `read_zip` took has no other file, such as a stray `.env`."""
    with ZipFile(io.BytesIO(data)) as archive:
        files = [member for member in archive.infolist() if member.file_size]
    names = [member.filename.replace("\\", "/").rpartition("/")[2] for member in files]
    return len(names) == len(set(names)) and set(names) <= {BASE, PATCH, MANIFEST}


def _members(listing: list[ZipInfo]) -> dict[str, ZipInfo]:
    """Returns the files by path, without those that file managers and tools add by themselves."""
    if len(listing) > MAX_ZIP_MEMBERS:
        raise Refusal(
            "zip",
            f"The ZIP has {len(listing):,} members; the limit is {MAX_ZIP_MEMBERS:,}. "
            f"Pack only {BASE}, {PATCH} and {MANIFEST}.",
        )
    members: dict[str, ZipInfo] = {}
    for member in listing:
        kind = kind_of(member)
        path = member.filename.replace("\\", "/").removeprefix("./")
        is_ignored = not path or path.endswith("/") or any(map(_is_clutter, path.split("/")))
        if is_ignored and kind != "escaping":
            continue
        if kind != "file":
            raise _bad_member(member, _PROBLEMS[kind].format(method=member.compress_type))
        if path in members:
            raise _bad_member(member, "appears twice. Pack a new archive instead of appending")
        members[path] = member
    return members


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "__pycache__")


def _inflate(archive: ZipFile, members: dict[str, ZipInfo]) -> dict[str, bytes]:
    files = {}
    room = MAX_INFLATED_BYTES
    for path, member in members.items():
        with archive.open(member) as stream:
            files[path] = stream.read(room + 1)
        room -= len(files[path])
        if room < 0:
            raise _bad_member(
                member,
                f"inflates the archive past {MAX_INFLATED_BYTES:,} bytes. Leave large files out",
            )
    return files


def _unwrap(files: dict[str, bytes]) -> dict[str, bytes]:
    """Strip the one folder that compressing a directory puts around everything."""
    tops = {path.partition("/")[0] for path in files}
    if len(tops) == 1 and all("/" in path for path in files):
        return {path.partition("/")[2]: content for path, content in files.items()}
    return files


def _check_layout(found: set[str]) -> None:
    if missing := [name for name in (BASE, PATCH) if name not in found]:
        listing = excerpt(", ".join(sorted(found))) if found else "no files"
        legacy = ", a 1.x layout that is no longer accepted" if found & _LEGACY_MEMBERS else ""
        raise Refusal(
            "unsupported_layout",
            f"The ZIP lacks {' and '.join(missing)}; it holds {listing}{legacy}. Put the pin id "
            f"in {BASE} and your `git diff` against the pin in {PATCH}, both at the top level.",
        )


def _bad_member(member: ZipInfo, problem: str) -> Refusal:
    return Refusal("zip", f"The ZIP member {excerpt(member.filename)} {problem}.")
