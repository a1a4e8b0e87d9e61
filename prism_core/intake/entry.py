"""Catch an unusable entry at intake, before the miner pays for a pod to find it.

The source is parsed and never run, so this shows that the names are bound, not that they work.
"""

import ast
from collections.abc import Mapping

from prism_core.errors import Refusal
from prism_core.screening.source import parse_all

_SIGNATURES = {"build_model": "build_model(ctx)", "train": "train(model, ctx)"}
_INNER_SCOPES = (ast.AsyncFunctionDef, ast.Lambda, ast.comprehension)


def check_entry(path: str, source: bytes, touched: Mapping[str, bytes] | None = None) -> None:
    """Refuse an entry that does not bind `build_model` and `train` at module level.

    Any of the `touched` files that is unusable Python is refused too. Each is parsed once.
    """
    if not path.endswith(".py"):
        raise Refusal("patch", f"The entry {path} is not Python. Name a .py file in prism.toml.")
    for name, tree in parse_all({**(touched or {}), path: source}):
        if name != path or "*" in (bound := module_names(tree)):
            continue
        if missing := [f"`{call}`" for hook, call in _SIGNATURES.items() if hook not in bound]:
            raise Refusal(
                "patch",
                f"The entry {path} does not define {' or '.join(missing)} at module level. "
                "Add what is missing, or name another file as `entry` in prism.toml.",
            )


def module_names(module: ast.Module) -> set[str]:
    """Returns the names that module-level code may bind, with `*` for a star import."""
    names = set()
    pending: list[ast.AST] = [module]
    while pending:
        match node := pending.pop():
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                names.add(name)
            case ast.Name(id=name, ctx=ast.Store()):
                names.add(name)
            case ast.alias(name=name, asname=asname):
                names.add(asname or name.partition(".")[0])
            case ast.AnnAssign(value=None):
                pass  # a bare annotation binds nothing
            case _ if not isinstance(node, _INNER_SCOPES):
                pending.extend(ast.iter_child_nodes(node))
    return names
