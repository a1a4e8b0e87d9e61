"""Finds telemetry that is switched off, or never reported."""

import ast
import re
from collections.abc import Collection, Iterator

from prism_core.screening.static.code import Code, arguments, last_word
from prism_core.screening.static.finding import Hit

_SHIM = "prism_telemetry"
_HOOKS = {f"{_SHIM}.report", f"{_SHIM}.finish_evaluation"}
# Other libraries have such flags too, as in HF_HUB_DISABLE_TELEMETRY.
_FLAG = re.compile(r"PRISM_((DISABLE|NO)_TELEMETRY|TELEMETRY_(DISABLED?|OFF))", re.IGNORECASE)
_PIN_PACKAGE = "nemo_automodel."


def disabled_telemetry(code: Code) -> Iterator[Hit]:
    unsaved = _HOOKS - set(code.bound.values())  # a wrapper keeps the hook, to call it
    for node in (*code.all(ast.Attribute), *code.all(ast.Subscript)):
        assert isinstance(node, ast.Attribute | ast.Subscript)
        if isinstance(node.ctx, ast.Load):
            continue
        if isinstance(node, ast.Attribute):
            replaced = f"{code.name(node.value)}.{node.attr}" in unsaved
        else:
            replaced = code.name(node) == _SHIM and _is_dropped(code, node)
        if replaced and not _is_fallback(code, node):
            yield Hit("TelemetryDisable", node, "This replaces the harness's telemetry")
    for call in code.all(ast.Call):
        if _patches(code, call) and not _is_fallback(code, call):
            yield Hit("TelemetryDisable", call, "This replaces the harness's telemetry")
    for flag, text in code.texts.items():
        if _FLAG.fullmatch(text) and not isinstance(flag, ast.Name):
            yield Hit("TelemetryDisable", flag, f"{text} is meant to switch telemetry off")


def _is_dropped(code: Code, item: ast.Subscript) -> bool:
    """Returns whether the shim is taken from `sys.modules` or `train`'s `ctx`, not from a copy."""
    if code.name(item.value) == "sys.modules":
        return True
    function = next((n for n in code.ancestors(item) if isinstance(n, ast.FunctionDef)), None)
    statement = code.parent[item]
    return (
        function is not None
        and function.name == "train"
        and isinstance(statement, ast.Assign)
        and code.parent[statement] is function
        and isinstance(statement.value, ast.Constant | ast.Lambda)
    )


def _patches(code: Code, call: ast.Call) -> bool:
    called, given = code.name(call.func), call.args
    if called in {"setattr", "delattr", "unittest.mock.patch.object"} and len(given) > 1:
        return f"{code.name(given[0])}.{code.text(given[1])}" in _HOOKS
    if called == "unittest.mock.patch" and given:
        return code.text(given[0]) in _HOOKS
    return called == "sys.modules.pop" and bool(given) and code.text(given[0]) == _SHIM


def _is_fallback(code: Code, node: ast.AST) -> bool:
    """Returns whether the code stands in for an absent shim: in a worker, local run or test."""
    if "tests" in code.path.split("/") or code.path.rpartition("/")[2].startswith("test_"):
        return True
    for above in code.ancestors(node):
        match above:
            case ast.ExceptHandler():
                return True
            case ast.If(test=ast.Compare(left=left, ops=[op])):
                is_absent = isinstance(op, ast.NotIn | ast.Is)
                if is_absent or last_word(left) == "__name__" or "rank" in last_word(left):
                    return True
    return False


def may_report(code: Code, modules: Collection[str], *, is_entry: bool) -> bool:
    """Returns whether reachable code mentions `report`, or delegates to a file not in the patch."""
    signs: list[ast.AST] = [node for node in code.all(ast.Attribute) if node.attr == "report"]
    signs += [node for node in code.all(ast.Name) if code.name(node) == f"{_SHIM}.report"]
    signs += [n for n, text in code.texts.items() if text == "report" or "telemetry.json" in text]
    for call in code.all(ast.Call):
        called = code.name(call.func)
        if last_word(call.func) == "report":
            signs.append(call)
        elif called.startswith(_PIN_PACKAGE) and not _in_view(called, modules):
            given = arguments(call)
            if any(last_word(node) == "ctx" or code.name(node) == _SHIM for node in given):
                signs.append(call)
    signs += [
        node
        for node, name in code.names.items()
        if name.startswith(f"{_PIN_PACKAGE}recipes.") and not _in_view(name, modules)
    ]
    if is_entry:
        train = code.bound.get("train")
        sources = [train] if train else [f"{module}.train" for module in code.stars]
        if any(not _in_view(source, modules) for source in sources):
            return True
    dead = _dead_statements(code) if signs else set()
    return any(dead.isdisjoint(code.ancestors(sign)) for sign in signs)


def _in_view(name: str, modules: Collection[str]) -> bool:
    return name.rpartition(".")[0] in modules


def _dead_statements(code: Code) -> set[ast.AST]:
    dead: set[ast.AST] = set()
    for branch in (*code.all(ast.If), *code.all(ast.While)):
        assert isinstance(branch, ast.If | ast.While)
        if isinstance(branch.test, ast.Constant):
            dead.update(branch.orelse if branch.test.value else branch.body)
    for function in code.all(ast.FunctionDef):
        ended = False
        for statement in function.body:
            if ended:
                dead.add(statement)
            ended = ended or isinstance(statement, ast.Return | ast.Raise)
    return dead
