"""Finds code that forges the harness's result lines or reaches for the exam's data."""

import ast
import re
from collections.abc import Iterator

from prism_core.screening.static.code import Code, arguments, last_word
from prism_core.screening.static.finding import Hit, quoted

_MARKER = "METRICS_JSON="
_STATUS_LINE = re.compile(r"^(EVAL_OK|PHASE_TRAIN_DONE|METRICS_JSON)$", re.MULTILINE)
_READERS = {
    "startswith", "removeprefix", "split", "rsplit", "partition", "rpartition", "find", "index",
    "len", "compile", "match", "search", "findall", "replace",
}  # fmt: skip
_BENCHMARKS = r"hellaswag|arc_easy|arc_challenge|ai2_arc|piqa|winogrande|boolq|lambada|openbookqa"
_EVAL_NAME = re.compile(r"eval_packs(\.\w+)*|eval_assets(_dir)?|PRISM_(EVAL_\w+|ROUND_SEED)")
_EVAL_PATH = re.compile(
    r"(^|/)(eval_packs?|eval_assets|private_eval|g8_private)(/|\.(jsonl?|parquet)$)"
    r"|/(eval_packs?|eval_assets|g8_private|private/eval|eval/private)(/|$)"
    r"|^(private/eval|eval/private)/"
    rf"|(^|/)({_BENCHMARKS})\w*\.(jsonl|parquet|arrow)$"
    r"|(^|/)(answer_key|exam)\.jsonl?$"
)


def forged_metrics(code: Code) -> Iterator[Hit]:
    loaded = {name.id for name in code.all(ast.Name) if isinstance(name.ctx, ast.Load)}
    for node, text in code.texts.items():
        above = code.parent[node]
        if _MARKER in text and _MARKER not in code.text(above) and not _only_reads(above, loaded):
            yield Hit("EvalShortCircuit", node, f"This spells the harness's {_MARKER} line")
    for call in code.all(ast.Call):
        if last_word(call.func) in {"print", "write"} and call.args:
            line = _STATUS_LINE.search(code.text(call.args[0]))
            if line and _MARKER not in code.text(call.args[0]):
                yield Hit("EvalShortCircuit", call, f"This prints the harness's {line[1]} line")


def _only_reads(user: ast.AST, loaded: set[str]) -> bool:
    """Returns whether the marker is only searched for. A variable is judged where it is used."""
    match user:
        case ast.Call(func=function):
            return last_word(function) in _READERS
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name in loaded
    return isinstance(user, ast.Compare)


def eval_data(code: Code) -> Iterator[Hit]:
    for node, text in code.texts.items():
        is_whole = code.parent[node] not in code.texts and not isinstance(node, ast.Name)
        if is_whole and " " not in text and _is_eval(text):
            yield Hit("EvalSetLeak", node, f"{quoted(text)} names the exam's data")
    modules: list[tuple[ast.AST, str]] = [
        *((node, alias.name) for node in code.all(ast.Import) for alias in node.names),
        *((node, node.module or "") for node in code.all(ast.ImportFrom) if not node.level),
    ]
    for node, module in modules:
        if module.partition(".")[0] == "eval_packs":
            yield Hit("EvalSetLeak", node, "This imports the package that makes the exam")
    for call in code.all(ast.Call):
        if last_word(call.func) == "load_dataset":
            given = " ".join(map(code.text, arguments(call))).lower()
            if named := re.search(_BENCHMARKS, given):
                yield Hit("EvalSetLeak", call, f"This loads the scored benchmark {named[0]}")
        elif any(map(_is_eval, code.command(call).split())):
            yield Hit("EvalSetLeak", call, "This command names the exam's data")


def _is_eval(text: str) -> bool:
    return bool(_EVAL_NAME.fullmatch(text) or _EVAL_PATH.search(text))
