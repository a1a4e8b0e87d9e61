"""Catch an unusable entry at intake, before the miner pays for a pod to find it.

The source is parsed and never run, so this shows that the names are bound, not that they work.
"""

import ast

from prism_core.errors import Refusal
from prism_core.intake.limits import MAX_ENTRY_BYTES

_SIGNATURES = {"build_model": "build_model(ctx)", "train": "train(model, ctx)"}
_INNER_SCOPES = (ast.AsyncFunctionDef, ast.Lambda, ast.comprehension)


def check_entry(path: str, source: bytes) -> None:
    """Refuse an entry that does not bind `build_model` and `train` at module level."""
    bound = _module_names(_parse(path, source))
    missing = [f"`{call}`" for name, call in _SIGNATURES.items() if name not in bound]
    if missing and "*" not in bound:
        raise Refusal(
            "patch",
            f"The entry {path} does not define {' or '.join(missing)} at module level. "
            "Add what is missing, or name another file as `entry` in prism.toml.",
        )


def _parse(path: str, source: bytes) -> ast.Module:
    if not path.endswith(".py"):
        raise Refusal("patch", f"The entry {path} is not Python. Name a .py file in prism.toml.")
    if len(source) > MAX_ENTRY_BYTES:
        raise Refusal(
            "patch",
            f"The entry {path} is larger than {MAX_ENTRY_BYTES:,} bytes. "
            "Move code into modules that it imports.",
        )
    if b"\0" in source:
        line = source.count(b"\n", 0, source.index(b"\0")) + 1
        raise Refusal("patch", f"The entry {path}, line {line}, holds a NUL byte. Remove it.")
    try:
        return ast.parse(source)
    except SyntaxError as error:
        raise Refusal(
            "patch",
            f"The entry {path}, line {error.lineno or 1}, is not valid Python: {error.msg}. "
            "Correct it and make the patch again.",
        ) from error
    except UnicodeError as error:
        raise Refusal("patch", f"The entry {path} cannot be decoded. Save it as UTF-8.") from error
    except (RecursionError, MemoryError) as error:  # the parser's two ways to run out of stack
        raise Refusal(
            "patch",
            f"The entry {path} is nested too deeply to parse. Split its longest expression.",
        ) from error


def _module_names(module: ast.Module) -> set[str]:
    """Names bound in the module's own scope, under any condition; `*` for a star import."""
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
