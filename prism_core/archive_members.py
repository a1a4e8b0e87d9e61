"""Tells what a member of a stranger's tar or ZIP is, before anything reads or writes it.

Every reader of an archive asks `kind_of`, and accepts only the kinds that it needs.
"""

import re
import stat
import struct
import tarfile
import zipfile
import zlib
from typing import Literal

Kind = Literal["file", "folder", "link", "escaping", "encrypted", "odd_compression", "special"]
# zipfile reports damage through whichever of its layers meets it first.
ZIP_DAMAGE = (
    zipfile.BadZipFile,
    EOFError,
    NotImplementedError,
    OverflowError,
    ValueError,
    struct.error,
    zlib.error,
)


def kind_of(member: tarfile.TarInfo | zipfile.ZipInfo) -> Kind:
    """Returns a member's kind. A name that leads out of the archive is always `escaping`."""
    if isinstance(member, zipfile.ZipInfo):
        return "escaping" if escapes(member.filename) else _kind_in_zip(member)
    if escapes(member.name):
        return "escaping"
    if member.type in (tarfile.REGTYPE, tarfile.AREGTYPE) and member.size >= 0:
        return "file"
    return "folder" if member.isdir() else "link" if member.issym() else "special"


def _kind_in_zip(member: zipfile.ZipInfo) -> Kind:
    if member.flag_bits & 1:
        return "encrypted"
    # With any other method, zipfile inflates a whole block before its size can be counted.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return "odd_compression"
    if stat.S_ISLNK(member.external_attr >> 16):
        return "link"
    return "folder" if member.filename.endswith("/") else "file"


def escapes(path: str) -> bool:
    """Returns whether the path could lead out of the folder it is joined to, on any system."""
    return bool(re.match(r"[/\\]|[A-Za-z]:", path)) or ".." in re.split(r"[/\\]", path)
