"""Uses Landlock to make the kernel refuse every file but those listed, whatever its permissions."""

import ctypes
import os
import struct
from collections.abc import Iterable
from pathlib import Path

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
OLDEST_ABI = 3
"""The ABI of Linux 6.2. Older versions of Landlock let any file be truncated."""
EXECUTE, WRITE_FILE, READ_FILE, LIST, TRUNCATE = 1, 2, 4, 8, 1 << 14
READ = EXECUTE | READ_FILE | LIST
EDIT = READ_FILE | LIST | WRITE_FILE | TRUNCATE
EVERYTHING = (1 << 15) - 1
OF_A_FILE = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE


def is_available() -> bool:
    try:
        return _call(CREATE_RULESET, None, 0, 1) >= OLDEST_ABI
    except OSError:
        return False


def restrict(grants: Iterable[tuple[str, int]]) -> None:
    """Leave this process only these rights, each beneath its path."""
    ruleset = _call(CREATE_RULESET, struct.pack("Q", EVERYTHING), 8, 0)
    for path, rights in grants:
        descriptor = os.open(path, os.O_PATH)
        allowed = rights if Path(path).is_dir() else rights & OF_A_FILE
        _call(ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, descriptor), 0)
        os.close(descriptor)
    _call(RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def readable(root: Path, hidden: list[Path]) -> list[tuple[str, int]]:
    """Return grants to read all of `root` except the hidden paths, whose names still show."""
    within = [path for path in hidden if path.is_relative_to(root)]
    if not within:
        return [(str(root), READ)]
    if root in within:
        return []
    children = (child for child in root.iterdir() if not child.is_symlink())
    return [(str(root), LIST), *(grant for child in children for grant in readable(child, within))]


def _call(*arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = ctypes.CDLL(None, use_errno=True).syscall(*words)
    if result < 0:
        raise OSError(f"Landlock: {os.strerror(ctypes.get_errno())}")
    return result
