"""Reaches the server's verdict on a ZIP on the miner's machine. This part needs no extra."""

import ast
import contextlib
import importlib.util
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from prism_core.errors import PrismError, Refusal
from prism_core.intake import MAX_BODY_BYTES, Bundle, read_zip
from prism_core.recipe import Recipe
from prism_core.screening.code_not_data import check_code_not_data
from prism_core.screening.source import Delta, parse_all
from prism_core.screening.static import check_source
from prism_core.submission import Json
from prism_resources.pin import Pin
from prism_resources.pin.checkout import pin_as_it_is
from prism_resources.settings import Settings
from prism_services.intake.tokenizer_check import check_tokenizer
from prism_services.kit.checkout import find_pin, terms_for

TRAIN_EXTRA = ("torch", "numpy", "pyarrow", "tokenizers", "psutil", "safetensors")


@dataclass
class KitReport:
    status: Literal["passed", "refused", "rejected", "failed"] = "passed"
    """`refused` at intake, `rejected` for breaking a rule, or `failed` with no verdict."""
    score: int | None = None
    reasons: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    submission_id: str | None = None
    n_params: int | None = None
    tokenizer: Json | None = None
    labels: Json | None = None
    metrics: Json | None = None
    budget: Json | None = None
    """`binding_cap`, `spend_fraction`, and how many items went `unanswered`."""
    reach: list[Json] = field(default_factory=list)
    """The share of each recipe's budget that `check` estimates a whole run would spend."""
    logs: Path | None = None
    checks: list[Json] = field(default_factory=list)
    projected: Json | None = None
    """These two are a rehearsal's, under `--live`."""

    def fail(self, reasons: list[str]) -> None:
        """A rejection stands: it is the graver."""
        if reasons:
            self.status = "failed" if self.status == "passed" else self.status
            self.reasons += reasons

    def reject(self, reasons: list[str]) -> None:
        if reasons:
            self.status = "rejected"
            self.reasons += reasons


@dataclass(frozen=True, kw_only=True)
class ScreenedEntry:
    """A ZIP that the intake would take."""

    bundle: Bundle
    terms: Recipe
    pin: Pin
    delta: Delta


def read_bundle(path: Path) -> Bundle:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BODY_BYTES + 1)
    except OSError as error:
        raise PrismError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_BODY_BYTES:
        raise Refusal("payload_too_large", f"{path} is over {MAX_BODY_BYTES:,} bytes.")
    return read_zip(data)


def lacking_for_training() -> str | None:
    return next((name for name in TRAIN_EXTRA if importlib.util.find_spec(name) is None), None)


@contextlib.contextmanager
def reporting(report: KitReport) -> Iterator[None]:
    """An error that a user can put right ends the block, and becomes the report's reason."""
    try:
        yield
    except Refusal as refusal:
        report.status, report.reasons = "refused", [f"{refusal.code}: {refusal}"]
    except PrismError as error:
        report.status, report.reasons = "failed", [str(error)]


@contextlib.contextmanager
def screened(
    path: Path, settings: Settings, report: KitReport, *, any_pin: bool = False
) -> Iterator[ScreenedEntry]:
    """Yields a ZIP that has met the layout and static rules. With `any_pin`, any tree will do."""
    bundle = read_bundle(path)
    report.submission_id = bundle.submission_id
    terms = terms_for(settings, bundle.pin_id)
    with tempfile.TemporaryDirectory(prefix="prism-kit-") as scratch:
        if any_pin and settings.automodel_pin_dir is not None:
            pin = pin_as_it_is(settings.automodel_pin_dir, bundle.pin_id)
        else:
            pin = find_pin(settings, terms, near=path, scratch=Path(scratch))
        delta = pin.check(bundle)
        check_code_not_data(bundle, delta)
        check_tokenizer(delta)
        if settings.source_screens:
            report.reject([f"{finding.code}: {finding}" for finding in check_source(delta)])
        else:
            report.skipped.append("The static rules: PRISM_SOURCE_SCREENS is off.")
        report.warnings += meter_warnings(delta)
        yield ScreenedEntry(bundle=bundle, terms=terms, pin=pin, delta=delta)


COUNTERS = (
    "tokens_seen", "bytes_seen", "batches_yielded", "flops_per_token", "flops_spent",
    "spend_fraction",
)  # fmt: skip
MAX_WARNINGS = 20
UNATTESTED = (
    "PRISM cannot confirm such a run's budget, so it is unattested, "
    "and is paid only if the operator allows that."
)
SAMPLE = 'holds only 64 sample rows. Train on ctx["train_stream"].'


def meter_warnings(delta: Delta) -> list[str]:
    """Points out code that looks set to train around the meter. Only a run can prove it."""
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
                yield node.lineno, f"It sets `{name}`, which PRISM counts itself. {UNATTESTED}"
            case ast.Attribute(attr="_texts") | ast.Constant(value="_texts"):
                yield node.lineno, f"`_texts` {SAMPLE}"
            case ast.Constant(value="dataset_path"):
                yield node.lineno, f"`dataset_path` {SAMPLE}"
