"""Parses a miner's Python under limits on size and depth. Nothing else in PRISM may parse it."""

import ast
import codecs
import contextlib
import re
import threading
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from prism_core.errors import Refusal

MAX_FILE_BYTES = 512 << 10
MAX_FILE_TOKENS = 150_000
"""Words and signs, counted before parsing: each can cost the parser over a kilobyte."""
MAX_TOTAL_BYTES = 4 << 20
MAX_TOTAL_NODES = 600_000
MAX_DEPTH = 200
MAX_BRACES = 4096
"""Python 3.11 rereads an f-string once for each of its fields."""

_FILENAME = "<submission>"
_TOKEN = re.compile(rb"[\w\x80-\xff]+|\S")
_CODING = re.compile(rb"[ \t\f]*#.*?coding[:=][ \t]*([-\w.]+)")
# These spell code that a reader cannot see, and the last two decode in quadratic time.
_DISGUISES = {"utf-7", "unicode-escape", "raw-unicode-escape", "idna", "punycode"}
_LEAVES = {ast.Name, ast.Constant}
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True, kw_only=True)
class Delta:
    """What a patch did to the pin."""

    files: Mapping[str, bytes] = field(repr=False)
    """Each touched file as it is afterwards. Deleted and renamed-away paths are absent."""
    before: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """The pin's version of each file that the patch changed, renamed, copied or deleted."""
    entry: str | None = None


def parse_python(path: str, source: bytes) -> ast.Module:
    """Parses one file. Raises Refusal if it is too large, too deep or not Python."""
    return _measured(path, source)[0]


def parse_all(files: Mapping[str, bytes]) -> Iterator[tuple[str, ast.Module]]:
    """Parses each .py file in turn, under limits on their total. Drop each tree once it is used."""
    sources = {path: files[path] for path in sorted(files) if path.endswith(".py")}
    if sum(map(len, sources.values())) > MAX_TOTAL_BYTES:
        raise _too_much(f"{MAX_TOTAL_BYTES:,} bytes")
    total = 0
    for path, source in sources.items():
        tree, nodes = _measured(path, source)
        if (total := total + nodes) > MAX_TOTAL_NODES:
            raise _too_much(f"{MAX_TOTAL_NODES:,} syntax nodes")
        yield path, tree


def parse_usable(files: Mapping[str, bytes]) -> Iterator[tuple[str, ast.Module]]:
    """Parses each .py file in turn, skipping those that `parse_python` refuses."""
    for path, source in files.items():
        if path.endswith(".py"):
            with contextlib.suppress(Refusal):
                yield path, parse_python(path, source)


def children(node: ast.AST) -> list[ast.AST]:
    """Like `ast.iter_child_nodes`, but faster, and without the Load and Store markers."""
    found: list[ast.AST] = []
    for name in node._fields:
        value = getattr(node, name, None)
        if type(value) is list:
            if value:
                found += [item for item in value if isinstance(item, ast.AST)]
        elif name != "ctx" and isinstance(value, ast.AST):
            found.append(value)
    return found


def dotted_name(path: str) -> str:
    """Returns the name under which a file of the tree is imported."""
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def imported_module(path: str, node: ast.ImportFrom) -> str:
    """Returns the absolute name of the module that an import in the file at `path` reads from."""
    package = path.split("/")[: -node.level] if node.level else []
    return ".".join([*package, *filter(None, [node.module])])


def _measured(path: str, source: bytes) -> tuple[ast.Module, int]:
    _check_bytes(path, source)
    tree = _parse(path, source)
    level: list[ast.AST] = [tree]
    nodes = 0
    for _ in range(MAX_DEPTH):
        level = [child for node in level if type(node) not in _LEAVES for child in children(node)]
        if not level:
            return tree, nodes
        nodes += len(level)
    raise _too_deep(path, max(getattr(node, "lineno", 0) for node in level))


def _check_bytes(path: str, source: bytes) -> None:
    split = "Move code into modules that it imports."
    if len(source) > MAX_FILE_BYTES:
        raise Refusal("patch", f"{path} is larger than {MAX_FILE_BYTES:,} bytes. {split}")
    if len(source) > MAX_FILE_TOKENS and _TOKEN.subn(b"", source)[1] > MAX_FILE_TOKENS:
        raise Refusal("patch", f"{path} holds over {MAX_FILE_TOKENS:,} words and signs. {split}")
    if source.count(b"{") > MAX_BRACES:
        raise Refusal("patch", f"{path} holds more than {MAX_BRACES:,} opening braces. {split}")
    if b"\0" in source:
        line = source.count(b"\n", 0, source.index(b"\0")) + 1
        raise Refusal("patch", f"{path}, line {line}, holds a NUL byte. Remove it.")
    encoding = "utf-8"
    head = source.removeprefix(codecs.BOM_UTF8).splitlines()[:2]
    for line, text in enumerate(head, 1):
        if declared := _CODING.match(text):
            try:
                encoding = codecs.lookup(declared[1].decode()).name
            except LookupError:
                return  # the parser knows a few more spellings, and refuses the rest
            if encoding in _DISGUISES:
                raise _undecodable(path, line)
            break
    if encoding == "utf-8":
        try:
            source.decode()
        except UnicodeDecodeError as error:
            raise _undecodable(path, source.count(b"\n", 0, error.start) + 1) from error


def _parse(path: str, source: bytes) -> ast.Module:
    try:
        with _ONE_AT_A_TIME:
            # A filter for this name alone: `catch_warnings` would disturb other threads.
            warnings.filterwarnings("ignore", module=_FILENAME)
            return ast.parse(source, _FILENAME)
    except SyntaxError as error:
        raise Refusal(
            "patch",
            f"{path}, line {max(error.lineno or 1, 1)}, is not valid Python: {error.msg[:200]}. "
            "Correct it and make the patch again.",
        ) from error
    except ValueError as error:  # a declared encoding that does not fit the bytes
        raise _undecodable(path, 1) from error
    except (RecursionError, MemoryError) as error:  # the parser's two ways to run out of stack
        raise _too_deep(path, 0) from error


def _undecodable(path: str, line: int) -> Refusal:
    return Refusal("patch", f"{path}, line {line}, has an unusable encoding. Save it as UTF-8.")


def _too_deep(path: str, line: int) -> Refusal:
    place = f"{path}, line {line}," if line else path
    return Refusal(
        "patch",
        f"{place} is nested too deeply: the limit is {MAX_DEPTH} levels. "
        "Split its longest expression or `elif` chain.",
    )


def _too_much(limit: str) -> Refusal:
    return Refusal(
        "patch", f"The Python files that the patch touches exceed {limit} in all. Touch fewer."
    )
