"""The ways a copier disguises a file. The results are parsed and never run."""

import ast
import builtins
import random
from collections.abc import Callable, Collection

Disguise = Callable[[ast.Module, random.Random], None]
DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
NO_OPS = (
    "pass",
    "unused = 0",
    "assert True",
    "{0} = {0}",
    "{0} = {0} * 1",
    "{0} = {0}.contiguous()",
    "unused = [id({0}) + 1, str({0})[:2]]",
    "if False:\n    {0} = abs({0} - 1) + 2",
    "if id({0}) < 0:\n    {0} = abs({0} - 1) + 2",
)


def rename(tree: ast.Module, rng: random.Random) -> None:
    """All but the hook and the built-ins: variables, definitions, attributes and keywords."""
    names = {name: name for name in [*dir(builtins), "build_model"]}
    for node in ast.walk(tree):
        for field in ("id", "name", "attr", "arg", "asname"):
            if isinstance(old := getattr(node, field, None), str) and old != "*":
                setattr(node, field, names.setdefault(old, f"n{rng.getrandbits(40):x}"))


def reorder(tree: ast.Module, rng: random.Random) -> None:
    """Definitions, methods, keywords, and neighbouring assignments that do not need each other."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            rng.shuffle(node.keywords)
        elif isinstance(node, ast.Module | ast.ClassDef):
            node.body.sort(key=lambda each: rng.random() if isinstance(each, DEFINITIONS) else -1)
        elif isinstance(body := getattr(node, "body", None), list):
            for at in range(len(body) - 1):
                if rng.random() < 0.7 and _commute(body[at], body[at + 1]):
                    body[at], body[at + 1] = body[at + 1], body[at]


def reformat(tree: ast.Module, rng: random.Random) -> None:
    """New docstrings and no annotations. Writing the tree out drops comments and layout."""
    for node in ast.walk(tree):
        if isinstance(node, DEFINITIONS):
            rest = node.body[ast.get_docstring(node) is not None :]
            node.body = [ast.Expr(ast.Constant(f"My own work, part {rng.random()}.")), *rest]
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.arg):
            node.annotation = None


def pad(tree: ast.Module, rng: random.Random) -> None:
    """A statement that does nothing after half of all assignments, on the variable just set."""
    for node in list(ast.walk(tree)):
        if isinstance(body := getattr(node, "body", None), list):
            for at, statement in reversed(list(enumerate(body))):
                match statement:
                    case ast.Assign(targets=[ast.Name(id=name)]) if rng.random() < 0.5:
                        body.insert(at + 1, ast.parse(rng.choice(NO_OPS).format(name)).body[0])
    tree.body.append(ast.Pass())


def change_constants(tree: ast.Module, rng: random.Random) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and not isinstance(node.value, bool):
            if isinstance(node.value, int | float):
                node.value = node.value * 2 + rng.randint(-3, 3)
            elif isinstance(node.value, str):
                node.value += "x"


DISGUISES: dict[str, Disguise] = {
    "constants": change_constants,
    "pad": pad,
    "rename": rename,
    "reorder": reorder,
    "reformat": reformat,
}
KINDS = (*DISGUISES, "split")


def clone(
    source: bytes, kinds: Collection[str], rng: random.Random, *, filler: bytes = b""
) -> dict[str, bytes]:
    """With `pad`, the `filler` is appended as dead code."""
    tree = ast.parse(source)
    for kind, disguise in DISGUISES.items():
        if kind in kinds:
            disguise(tree, rng)
    count = 4 if "split" in kinds else 1
    parts: list[list[str]] = [[] for _ in range(count)]
    for statement in tree.body:
        rng.choice(parts).append(ast.unparse(statement))
    files = {f"part{at}.py": "\n".join([*part, ""]).encode() for at, part in enumerate(parts)}
    if "pad" in kinds:
        files["part0.py"] += filler
    return files


def with_hook(source: bytes) -> bytes:
    """A model file as an entry, whose `build_model` uses every definition in it."""
    names = [each.name for each in ast.parse(source).body if isinstance(each, DEFINITIONS)]
    return source + f"\ndef build_model(ctx):\n    return [{', '.join(names)}]\n".encode()


def _commute(first: ast.stmt, second: ast.stmt) -> bool:
    if not (isinstance(first, ast.Assign) and isinstance(second, ast.Assign)):
        return False
    return not any(
        _places(target, whole=False) & _places(other, whole=True)
        for one, other in ((first, second), (second, first))
        for target in one.targets
    )


def _places(root: ast.AST, *, whole: bool) -> set[str]:
    """The names and attributes under a node; `self` counts only in a whole statement."""
    names = {getattr(node, "id", "") or getattr(node, "attr", "") for node in ast.walk(root)}
    return names - ({""} if whole else {"", "self"})
