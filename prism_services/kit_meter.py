"""Where code looks set to train around the meter. These are hints: only a run shows it."""

import ast
from collections.abc import Iterator

from prism_core.screening.source import Delta, parse_all

COUNTERS = (
    "tokens_seen", "bytes_seen", "batches_yielded", "flops_per_token", "flops_spent",
    "spend_fraction",
)  # fmt: skip
MAX_WARNINGS = 20
UNATTESTED = "A run that does so is unattested, and is paid only if the operator allows that."
SAMPLE = 'holds only 64 sample rows. Train on ctx["train_stream"].'


def meter_warnings(delta: Delta) -> list[str]:
    found: set[tuple[str, int, str]] = set()
    draws = False
    for path, tree in parse_all(delta.files):
        lines, pinned = delta.files[path].splitlines(), {*delta.before.get(path, b"").splitlines()}
        draws = draws or b"train_stream" in delta.files[path]
        found |= {(path, at, text) for at, text in _hints(tree) if lines[at - 1] not in pinned}
    warnings = [f"{path}:{line}: {text}" for path, line, text in sorted(found)[:MAX_WARNINGS]]
    if not draws:
        warnings.append('Nothing reads ctx["train_stream"]. A run that draws no batch fails.')
    return warnings


def _hints(tree: ast.Module) -> Iterator[tuple[int, str]]:
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=ast.Name(id="self")):
                pass
            case (
                ast.Attribute(attr=name, ctx=ast.Store())
                | ast.Call(func=ast.Name(id="setattr"), args=[_, ast.Constant(value=str(name)), _])
            ) if name in COUNTERS:
                yield node.lineno, f"It sets `{name}`, which the meter counts. {UNATTESTED}"
            case ast.Attribute(attr="_texts") | ast.Constant(value="_texts"):
                yield node.lineno, f"`_texts` {SAMPLE}"
            case ast.Constant(value="dataset_path"):
                yield node.lineno, f"`dataset_path` {SAMPLE}"
