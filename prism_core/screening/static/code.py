"""Indexes one file's nodes, with the imported name or constant text that each stands for.

Names are followed in source order and without scopes, in one pass that does not recurse.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import TypeVar, cast

from prism_core.screening.source import children, imported_module

UNKNOWN = "\0"
"""Stands in a text for a part that is known only at run time."""
MAX_TEXT_CHARS = 400
_IMPORTERS = {
    "__import__",
    "builtins.__import__",
    "importlib.__import__",
    "importlib.import_module",
}
_BUILTINS = {"__import__", "getattr", "setattr", "delattr", "print", "open", "exec", "eval"}
_PATH_MAKERS = {"os.path.join", "pathlib.Path", "pathlib.PurePath", "pathlib.PosixPath"}
_SHELL = re.compile(
    r"subprocess\.(run|call|check_call|check_output|Popen|get\w*output)"
    r"|os\.(system|popen|exec\w+|spawn\w+)|asyncio\.create_subprocess_\w+"
)
_MAX_WORDS = 64
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_N = TypeVar("_N", bound=ast.AST)


class Code:
    def __init__(self, path: str, tree: ast.Module) -> None:
        self.path = path
        self.parent: dict[ast.AST, ast.AST] = {}
        self.owner: dict[ast.AST, ast.ClassDef | None] = {tree: None}
        self.names: dict[ast.AST, str] = {}
        """Dotted, as in `urllib.request.urlopen`. `ctx["telemetry"]` is `prism_telemetry`."""
        self.texts: dict[ast.AST, str] = {}
        self.bound = {name: name for name in _BUILTINS}
        self.stars: list[str] = []
        self._constants: dict[str, str] = {}
        self._by_type: defaultdict[type, list[ast.AST]] = defaultdict(list)
        self.nodes = self._children_first(tree)
        for node in self.nodes:
            self._by_type[type(node)].append(node)
            if isinstance(node, ast.expr):
                if name := self._name(node):
                    self.names[node] = name[:MAX_TEXT_CHARS]
                if (text := self._text(node)) is not None:
                    self.texts[node] = text[:MAX_TEXT_CHARS]
            elif isinstance(node, ast.stmt):
                self._bind(node)

    def all(self, kind: type[_N]) -> list[_N]:
        """Returns the nodes of a kind in source order, leaving out docstrings and their like."""
        return cast(list[_N], self._by_type[kind])

    def name(self, node: ast.AST) -> str:
        return self.names.get(node, "")

    def text(self, node: ast.AST) -> str:
        return self.texts.get(node, UNKNOWN)

    def command(self, call: ast.Call) -> str:
        """Returns the constant parts of any command that a call starts, or else ""."""
        if not _SHELL.fullmatch(self.name(call.func)):
            return ""
        words: list[ast.expr] = []
        for given in arguments(call):
            words += given.elts if isinstance(given, ast.List | ast.Tuple) else [given]
        return " ".join(map(self.text, words[:_MAX_WORDS]))[:MAX_TEXT_CHARS]

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parent:
            node = self.parent[node]
            yield node

    def _children_first(self, tree: ast.Module) -> list[ast.AST]:
        # A function sees the module's names, even those bound below it.
        pending: list[ast.AST] = [*sorted(tree.body, key=lambda s: isinstance(s, _DEFINITIONS))]
        self.parent.update(dict.fromkeys(pending, tree))
        order = []
        while pending:
            node = pending.pop()
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                continue
            order.append(node)
            above = self.parent[node]
            self.owner[node] = above if isinstance(above, ast.ClassDef) else self.owner[above]
            for child in children(node):
                self.parent[child] = node
                pending.append(child)
        return order[::-1]

    def _bind(self, node: ast.stmt) -> None:
        match node:
            case ast.Import(names=aliases):
                for alias in aliases:
                    top = alias.name.partition(".")[0]
                    self.bound[alias.asname or top] = alias.name if alias.asname else top
            case ast.ImportFrom(names=aliases):
                module = imported_module(self.path, node)[:MAX_TEXT_CHARS]
                for alias in aliases:
                    if alias.name == "*":
                        self.stars.append(module)
                    else:
                        self.bound[alias.asname or alias.name] = f"{module}.{alias.name}"
            case ast.Assign() | ast.AnnAssign():
                for target, value in assignments(node):
                    if key := variable(target):
                        self._assign(key, value)

    def _assign(self, key: str, value: ast.expr) -> None:
        if value in self.names:
            self.bound[key] = self.names[value]
        elif not is_constant(value, None):  # `except ImportError: module = None`
            self.bound.pop(key, None)
        if value in self.texts:
            self._constants[key] = self.texts[value]
        else:
            self._constants.pop(key, None)

    def _name(self, node: ast.expr) -> str | None:
        match node:
            case ast.Name(id=name):
                return self.bound.get(name)
            case ast.Attribute(value=base, attr=attribute):
                if base in self.names:
                    return f"{self.names[base]}.{attribute}"
                return self.bound.get(variable(node))
            case ast.Subscript(value=base, slice=key):
                return self._item(base, key)
            case ast.Call(func=function, args=[first, *rest]):
                called = self.name(function)
                if called in _IMPORTERS and first in self.texts:
                    whole = called.endswith("import_module") or node.keywords or len(rest) > 2
                    return self.texts[first] if whole else self.texts[first].partition(".")[0]
                if called == "getattr" and rest and first in self.names:
                    return f"{self.names[first]}.{self.text(rest[0])}"
                if isinstance(function, ast.Attribute) and function.attr == "get":
                    return self._item(function.value, first)
        return None

    def _item(self, base: ast.expr, key: ast.expr) -> str | None:
        if self.name(base) == "sys.modules":
            return self.texts.get(key)
        if self.text(key) == "telemetry" and last_word(base) in {"ctx", "context"}:
            return "prism_telemetry"
        return None

    def _text(self, node: ast.expr) -> str | None:
        known = self.texts
        match node:
            case ast.Name(ctx=ast.Load()) | ast.Attribute(ctx=ast.Load()):
                return self._constants.get(variable(node))
            case ast.Constant(value=str(text)):
                return text
            case ast.Constant(value=bytes(data)):
                return data.decode("latin-1")
            case ast.FormattedValue(value=value):
                return known.get(value)
            case ast.JoinedStr(values=parts):
                return "".join(map(self.text, parts))
            case ast.BinOp(left=left, op=op, right=right) if left in known or right in known:
                if isinstance(op, ast.Mod):
                    return self.text(left).replace("%s", self.text(right), 1)
                return self.text(left) + "/" * isinstance(op, ast.Div) + self.text(right)
            case ast.Call(func=function, args=parts) if self.name(function) in _PATH_MAKERS:
                return "/".join(map(self.text, parts))
            case ast.Call(func=ast.Attribute(value=base, attr=method), args=args) if base in known:
                match method, args:
                    case "join", [ast.List(elts=parts) | ast.Tuple(elts=parts)]:
                        return known[base].join(map(self.text, parts[:MAX_TEXT_CHARS]))
                    case "format", [first, *_]:
                        return known[base].replace("{}", self.text(first), 1)
                    case "encode" | "decode", _:
                        return known[base]
        return None


def assignments(node: ast.Assign | ast.AnnAssign) -> Iterator[tuple[ast.expr, ast.expr]]:
    for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
        if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
            yield from zip(target.elts, node.value.elts, strict=False)
        elif node.value is not None:
            yield target, node.value


def variable(node: ast.AST) -> str:
    """Returns the name of a variable written `x` or `self.x`, and "" for anything else."""
    if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
        return f"self.{node.attr}" if node.value.id == "self" else ""
    return node.id if isinstance(node, ast.Name) else ""


def last_word(node: ast.AST) -> str:
    """Returns `c` for each of `c`, `a.b.c` and `a["c"]`."""
    match node:
        case ast.Name(id=word) | ast.Attribute(attr=word):
            return word
        case ast.Subscript(slice=ast.Constant(value=str(word))):
            return word
    return ""


def arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def is_constant(node: ast.AST, value: bool | None) -> bool:
    return isinstance(node, ast.Constant) and node.value is value
