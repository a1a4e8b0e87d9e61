"""Runs every static rule. Violations that were already in the pin's files are ignored."""

import ast
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from prism_core.screening.source import Delta, dotted_name, parse_all, parse_usable
from prism_core.screening.static.blobs import DataTally, data_lines, literals
from prism_core.screening.static.code import Code, last_word
from prism_core.screening.static.finding import StaticFinding
from prism_core.screening.static.mixing import non_causal_mixing
from prism_core.screening.static.network import network_use
from prism_core.screening.static.results import eval_data, forged_metrics
from prism_core.screening.static.telemetry import disabled_telemetry, may_report

MAX_FINDINGS = 100
_MAX_HITS_PER_FILE = 1000
_RULES = (forged_metrics, disabled_telemetry, network_use, eval_data, non_causal_mixing)


class _Found(NamedTuple):
    finding: StaticFinding
    shape: int
    """A hash that is equal for the same code, wherever it stands and however it is laid out."""
    scope: int


def check_source(delta: Delta) -> list[StaticFinding]:
    """Returns the first findings, by path and line. Raises Refusal where `parse_all` does."""
    modules = {dotted_name(path) for path in delta.files if path.endswith(".py")}
    found: list[_Found] = []
    data, reports, train_line = _data_files(delta.files), False, 1
    for path, tree in parse_all(delta.files):
        code, is_entry = Code(path, tree), path == delta.entry
        found += _run_rules(code)
        data.add(path, literals(code))
        reports = reports or may_report(code, modules, is_entry=is_entry)
        if is_entry:
            train_line = next((f.lineno for f in code.all(ast.FunctionDef) if f.name == "train"), 1)

    findings = []
    if found or data.excess(DataTally()):
        pin_found, pin_data = _survey_pin(delta.before)
        findings = _not_in_pin(found, pin_found)
        if excess := data.excess(pin_data):
            findings.append(StaticFinding.at("OpaqueBlob", *excess))
    # An untouched entry is not in view, and may report by itself.
    if not reports and delta.entry is not None and delta.entry in delta.files:
        message = "Nothing in the submission calls the telemetry's `report`"
        findings.append(StaticFinding.at("MissingTelemetryHooks", delta.entry, train_line, message))
    unique = {(f.path, f.line, f.cheat_kind): f for f in findings}
    return [unique[key] for key in sorted(unique)[:MAX_FINDINGS]]


def _data_files(files: Mapping[str, bytes]) -> DataTally:
    data = DataTally()
    for path in sorted(files):
        if not path.endswith(".py"):
            data.add(path, data_lines(path, files[path]))
    return data


def _run_rules(code: Code) -> Iterator[_Found]:
    hits = (hit for rule in _RULES for hit in rule(code))
    for kind, node, message in itertools.islice(hits, _MAX_HITS_PER_FILE):
        parts = itertools.islice(ast.walk(node), 64)
        shape = [last_word(part) or code.texts.get(part) or type(part) for part in parts]
        scopes = (n.name for n in code.ancestors(node) if isinstance(n, ast.FunctionDef))
        finding = StaticFinding.at(kind, code.path, getattr(node, "lineno", 1), message)
        yield _Found(finding, hash((message, *shape)), hash((code.path, next(scopes, ""))))


def _survey_pin(before: Mapping[str, bytes]) -> tuple[list[_Found], DataTally]:
    found: list[_Found] = []
    data = _data_files(before)
    for path, tree in parse_usable(before):  # a file that the parser refuses excuses nothing
        code = Code(path, tree)
        found += _run_rules(code)
        data.add(path, literals(code))
    return found, data


def _not_in_pin(found: list[_Found], pin: list[_Found]) -> list[StaticFinding]:
    """Returns the new findings. Each in the pin cancels one match, in the same function first."""
    in_place = Counter((item.shape, item.scope) for item in pin)
    anywhere = Counter(item.shape for item in pin)
    moved = []
    for item in found:
        if in_place[item.shape, item.scope] > 0:
            in_place[item.shape, item.scope] -= 1
            anywhere[item.shape] -= 1
        else:
            moved.append(item)
    added = []
    for item in moved:
        anywhere[item.shape] -= 1
        if anywhere[item.shape] < 0:
            added.append(item.finding)
    return added
