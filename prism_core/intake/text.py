"""Decodes text as editors save it, and quotes it safely in messages."""

import codecs
import re

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_EXCERPT_CHARS = 160


def utf16_codec(data: bytes) -> str | None:
    """Returns the codec if the data is UTF-16, which `>` writes in Windows PowerShell."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if re.match(rb"(?:[^\0]\0){2}", data):
        return "utf-16-le"
    if re.match(rb"(?:\0[^\0]){2}", data):
        return "utf-16-be"
    return None


def decode_saved(data: bytes) -> str:
    """Decode a small settings file. A stray byte in a comment is no reason to refuse it."""
    return data.decode(utf16_codec(data) or "utf-8-sig", errors="replace")


def is_storable(text: str) -> bool:
    """Returns whether the text has no NUL or lone surrogate, which PostgreSQL cannot store."""
    return _UNSTORABLE.search(text) is None


def excerpt(text: str) -> str:
    """Quote a miner's text in a message: short, and with control characters escaped."""
    return repr(text if len(text) <= _EXCERPT_CHARS else text[:_EXCERPT_CHARS] + "...")
