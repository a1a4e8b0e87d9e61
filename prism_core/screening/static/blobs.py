"""Measures the data carried in a patch, summed over all files so that splitting hides nothing."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from prism_core.screening.static.code import Code

MAX_OPAQUE_BYTES = 64 << 10
MAX_DATA_BYTES = 512 << 10
"""The limit on all data. Readable text counts too, because it could hold answers."""
BYTES_PER_NUMBER = 4

_READABLE = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{2,12}_|_[A-Z]{2,12}|[ _]|[^\0-\xff]")
_TOKENIZER = re.compile(
    r"tokenizer/([^/]*(token|vocab|merges)[^/]*\.(json|txt)|[^/]+\.(model|vocab|merges|bpe))"
)
_LOCK_FILE = re.compile(r"uv\.lock|poetry\.lock|requirements[\w-]*\.txt")


class Piece(NamedTuple):
    key: int
    """A hash of the content, by which data that the pin already had is subtracted."""
    line: int
    size: int
    opaque: int


def literals(code: Code) -> Iterator[Piece]:
    for node in code.all(ast.Constant):
        value, above = node.value, code.parent[node]
        if isinstance(value, str | bytes):
            text = value if isinstance(value, str) else value.decode("latin-1")
            yield _piece(text, node.lineno)
        elif isinstance(value, int | float | complex) and not isinstance(value, bool):
            above = code.parent[above] if isinstance(above, ast.UnaryOp) else above
            size = value.bit_length() // 8 if isinstance(value, int) else 0
            if size > 8 or isinstance(above, ast.List | ast.Tuple | ast.Set | ast.Dict):
                size = max(size, BYTES_PER_NUMBER)
                yield Piece(hash(str(hash(value))), node.lineno, size, size)


def data_lines(path: str, content: bytes) -> Iterator[Piece]:
    """Yields one piece for each distinct line, so that a file of blank lines costs no memory."""
    if _TOKENIZER.fullmatch(path) or _LOCK_FILE.fullmatch(path):
        return
    lines = content.decode("utf-8", "surrogateescape").split("\n")
    counts = Counter(lines)
    for number, line in enumerate(lines, 1):
        if count := counts.pop(line, 0):
            piece = _piece(line.strip(), number)
            yield piece._replace(size=piece.size * count, opaque=piece.opaque * count)


def _piece(text: str, line: int) -> Piece:
    unreadable = len(_READABLE.sub("", text))
    is_opaque = 2 * unreadable > len(text) and len(set(text)) > 1
    return Piece(hash(text), line, len(text), len(text) if is_opaque else 0)


class DataTally:
    """The data in a set of files, by content."""

    def __init__(self) -> None:
        self._sizes: Counter[int] = Counter()
        self._opaque: Counter[int] = Counter()
        self._places: dict[int, tuple[str, int]] = {}

    def add(self, path: str, pieces: Iterator[Piece]) -> None:
        for key, line, size, opaque in pieces:
            self._sizes[key] += size
            self._opaque[key] += opaque
            self._places.setdefault(key, (path, line))

    def excess(self, pin: "DataTally") -> tuple[str, int, str] | None:
        """Returns the largest part's path and line, and a message, if added data passes a limit."""
        for added, limit, what in (
            (self._opaque - pin._opaque, MAX_OPAQUE_BYTES, "encoded data and tables of numbers"),
            (self._sizes - pin._sizes, MAX_DATA_BYTES, "literals and data files"),
        ):
            if (total := added.total()) > limit:
                by_line: Counter[tuple[str, int]] = Counter()
                by_path: Counter[str] = Counter()
                for key, size in added.items():
                    by_line[self._places[key]] += size
                    by_path[self._places[key][0]] += size
                path = by_path.most_common(1)[0][0]
                line = next(at for (name, at), _ in by_line.most_common() if name == path)
                return path, line, f"The patch adds {total:,} bytes of {what}; {limit:,} may pass"
        return None
