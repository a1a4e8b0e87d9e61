"""Reads and checks Zone B reports: the metrics that miners report about their own runs.

A report is shown as the miner's claim and never scored. It is compared with what the examiner
measured and with other miners' reports, and may be flagged or quarantined as a result.
`reasons_against` holds the rules. A reason in `FLAGS` flags the report, and any other quarantines
it. A report is judged once, on arrival, and a rule that reads a series takes its last finite value.

`ok` means that no rule fired, not that the figures are true. An honest report can be quarantined
too: two miners with the same learning-rate schedule send the same series.
"""

import hashlib
import itertools
import json
import math
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, ValidationError, model_validator

from prism_core.errors import Refusal
from prism_core.recipe import LIVE
from prism_core.record import Record

MAX_REPORT_BYTES = 1 << 20
MAX_SCALARS, MAX_SERIES, MAX_POINTS = 64, 16, 10_000
MAX_NAME_CHARS = 128
MAX_REPORTS = 32
"""The limit for each submission. Reports are kept, so this bounds what one hotkey can store."""
NAME = re.compile(r"miner\.[a-z0-9_]+\.[a-z0-9_]+")
MAX_COUNT = (1 << 64) - 1

Verdict = Literal["ok", "flagged", "quarantined"]
Cause = Literal[
    "hash_chain_mismatch", "org_namespace", "token_count_exceeds_observed", "step_cap_exceeded",
    "wall_clock_exceeds_observed", "mfu_above_ceiling", "terminal_loss_outside_band",
    "duplicate_series", "non_monotonic_steps", "duplicate_steps",
    "cohort_outlier", "non_finite_value", "ground_truth_unavailable",
]  # fmt: skip
FLAGS = {"cohort_outlier", "non_finite_value", "ground_truth_unavailable"}

STEP_CAP = LIVE.max_train_steps
WALL_SLACK, MFU_CEILING = 1.05, 0.75
LOSS_BAND = (0.1, 4.0)
COHORT_MIN, COHORT_MADS = 4, 6
ORG_NAMES_SHOWN = 16
PEAK_TFLOPS = {"B200": 2250, "H100": 989, "H200": 989, "5090": 419, "A100": 312}
"""Dense bf16, from NVIDIA's data sheets."""


def finite(number: float | None) -> float | None:
    """Returns None for NaN and the infinities, which JSON cannot hold."""
    return number if number is not None and math.isfinite(number) else None


Number = Annotated[float | None, Field(strict=True), AfterValidator(finite)]
Count = Annotated[int, Field(strict=True, ge=0, le=MAX_COUNT)]
Numbers = Annotated[list[Number], Field(fail_fast=True)]
Counts = Annotated[list[Count], Field(fail_fast=True)]


class _Metric(Record):
    unit: str | None = Field(default=None, pattern=r"^[A-Za-z0-9_{}%/.*^+\-\[\]']{0,32}$")
    direction: Literal["higher", "lower", "neutral"] | None = None


class Scalar(_Metric):
    kind: Literal["scalar"]
    value: Number


class Series(_Metric):
    kind: Literal["series"]
    step: Counts
    value: Numbers

    @model_validator(mode="after")
    def _is_paired(self) -> Self:
        if len(self.step) != len(self.value):
            raise ValueError("`step` and `value` must be equally long")
        return self

    @property
    def sha256(self) -> str:
        return _sha256([self.step, self.value])


class Histogram(_Metric):
    kind: Literal["histogram"]
    boundaries: Numbers
    counts: Counts

    @model_validator(mode="after")
    def _has_a_count_for_each_bucket(self) -> Self:
        if len(self.counts) != len(self.boundaries) + 1:
            raise ValueError("`counts` must be one longer than `boundaries`")
        return self


Metric = Annotated[Scalar | Series | Histogram, Field(discriminator="kind")]


class Envelope(Record):
    schema_version: str = Field(pattern=r"^[ -~]{1,32}$")
    """The miner's own label for the layout of their metrics."""
    prev_hash: str | None = Field(default=None, pattern=r"^[ -~]{0,128}$")
    """The last report's hash, or the submission's id for the first. Checked if it is given."""
    metrics: dict[str, Metric]


@dataclass(frozen=True)
class ZoneBReport:
    envelope: Envelope
    org_names: list[str]
    """Names in the organiser's namespace, which were taken out of the envelope."""


def read_report(data: bytes) -> ZoneBReport:
    """Parses a report or raises Refusal. Unknown keys beside `metrics` are ignored."""
    if len(data) > MAX_REPORT_BYTES:
        raise _refuse("payload_too_large", f"a report may hold {MAX_REPORT_BYTES:,} bytes at most")
    try:
        body = json.loads(data, parse_int=_integer)
    except RecursionError:
        raise Refusal("invalid_json", "the body is nested too deeply") from None
    except ValueError as error:
        raise Refusal("invalid_json", f"the body is not valid JSON: {error}") from None
    if not isinstance(body, dict) or not isinstance(body.get("metrics"), dict):
        raise _refuse("bad_envelope", "send an object with `schema_version` and a `metrics` object")

    own = {name: each for name, each in body["metrics"].items() if not name.startswith("org.")}
    _check_names_and_caps(own)
    fields = {key: body[key] for key in Envelope.model_fields if key in body}
    if type(fields.get("schema_version")) is int:
        fields["schema_version"] = str(fields["schema_version"])
    try:
        envelope = Envelope.model_validate({**fields, "metrics": dict(sorted(own.items()))})
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        where = "/".join(_shown(str(part)) for part in first["loc"])
        raise _refuse("bad_envelope", f"{where}: {_shown(first['msg'])}") from None
    return ZoneBReport(envelope, sorted(map(_shown, body["metrics"].keys() - own.keys())))


def report_hash(submission_id: str, seq: int, prev_hash: str, envelope: Envelope) -> str:
    """Hashes a report with its metrics as they are served, so that anyone can check the hash."""
    return _sha256(
        {
            "submission_id": submission_id,
            "seq": seq,
            "schema_version": envelope.schema_version,
            "prev_hash": prev_hash,
            "metrics": envelope.model_dump()["metrics"],
        }
    )


def _check_names_and_caps(metrics: dict[str, object]) -> None:
    for name in metrics:
        if len(name) > MAX_NAME_CHARS or not NAME.fullmatch(name):
            raise _refuse(
                "invalid_metric_name",
                f"`{_shown(name)}` is not `miner.<group>.<name>` in a-z, 0-9 and _, "
                f"of {MAX_NAME_CHARS} characters at most",
            )
    bodies = {name: each for name, each in metrics.items() if isinstance(each, dict)}
    kinds = [each.get("kind") for each in bodies.values()]
    if kinds.count("scalar") > MAX_SCALARS:
        raise _refuse("too_many_scalars", f"a report may hold {MAX_SCALARS} scalars at most")
    if kinds.count("series") + kinds.count("histogram") > MAX_SERIES:
        message = f"a report may hold {MAX_SERIES} series and histograms at most"
        raise _refuse("too_many_series", message)
    for name, each in bodies.items():
        if any(isinstance(part, list) and len(part) > MAX_POINTS for part in each.values()):
            raise _refuse("series_too_long", f"`{name}` has more than {MAX_POINTS:,} points")


def _integer(digits: str) -> int | float:
    """Parses a JSON integer. If it is too long for a count it becomes a float, perhaps infinite."""
    return int(digits) if len(digits) <= len(str(MAX_COUNT)) else float(digits)


def _shown(text: str) -> str:
    """Shortens a miner's text and escapes it to plain ASCII."""
    return text[:MAX_NAME_CHARS].encode("unicode_escape").decode()


def _sha256(document: object) -> str:
    return hashlib.sha256(json.dumps(document, separators=(",", ":")).encode()).hexdigest()


def _refuse(code: str, message: str) -> Refusal:
    return Refusal(code, message, status=422)


class Reason(Record):
    reason: Cause
    metric: str | None = None
    claimed: float | str | None = None
    expected: float | str | None = None
    """The bound that was passed, the cohort's median, the right hash or the other submission."""


@dataclass(frozen=True, kw_only=True)
class Observed:
    """What the examiner measured."""

    tokens_seen: int
    wall_s: float
    bits_per_token: float
    n_params: int
    gpu_type: str
    gpu_count: int = 1

    @property
    def most_tokens_per_s(self) -> float | None:
        peak = next((each for gpu, each in PEAK_TFLOPS.items() if gpu in self.gpu_type), None)
        if peak is None or not self.n_params:
            return None
        return MFU_CEILING * self.gpu_count * peak * 1e12 / (6 * self.n_params)


@dataclass(frozen=True, kw_only=True)
class Context:
    prev_hash: str
    observed: Observed | None = None
    cohorts: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """Other submissions' scalars that are not quarantined, by metric name."""
    series_owners: Mapping[str, str] = field(default_factory=dict)
    """Another submission that has sent each series, by the series' digest."""


def reasons_against(report: ZoneBReport, context: Context) -> list[Reason]:
    found = []
    if (claimed := report.envelope.prev_hash) not in (None, context.prev_hash):
        found.append(
            Reason(reason="hash_chain_mismatch", claimed=claimed, expected=context.prev_hash)
        )
    found += [
        Reason(reason="org_namespace", metric=name) for name in report.org_names[:ORG_NAMES_SHOWN]
    ]
    for name, metric in report.envelope.metrics.items():
        numbers = _numbers(metric)
        if None in numbers:
            found.append(Reason(reason="non_finite_value", metric=name))
        if isinstance(metric, Series):
            found += _against_series(name, metric, context)
        if isinstance(metric, Scalar) and metric.value is not None:
            found += _against_cohort(name, metric.value, context.cohorts.get(name, ()))
        last = next((each for each in reversed(numbers) if each is not None), None)
        if last is not None and not isinstance(metric, Histogram):
            found += _against_measurement(name, last, context.observed)
    return found


def verdict_of(reasons: Sequence[Reason]) -> Verdict:
    if any(each.reason not in FLAGS for each in reasons):
        return "quarantined"
    return "flagged" if reasons else "ok"


def _numbers(metric: Metric) -> list[float | None]:
    if isinstance(metric, Scalar):
        return [metric.value]
    return metric.value if isinstance(metric, Series) else metric.boundaries


def _against_series(name: str, series: Series, context: Context) -> Iterator[Reason]:
    if not series.step:
        return
    if any(after < before for before, after in itertools.pairwise(series.step)):
        yield Reason(reason="non_monotonic_steps", metric=name)
    if len(set(series.step)) < len(series.step):
        yield Reason(reason="duplicate_steps", metric=name)
    if (last := series.step[-1]) > STEP_CAP:
        yield Reason(reason="step_cap_exceeded", metric=name, claimed=last, expected=STEP_CAP)
    if owner := context.series_owners.get(series.sha256):
        yield Reason(reason="duplicate_series", metric=name, expected=owner)


def _against_cohort(name: str, value: float, others: Sequence[float]) -> Iterator[Reason]:
    if len(others) < COHORT_MIN:
        return
    median = statistics.median(others)
    if abs(value - median) > COHORT_MADS * statistics.median(abs(x - median) for x in others):
        yield Reason(reason="cohort_outlier", metric=name, claimed=value, expected=finite(median))


def _against_measurement(name: str, value: float, seen: Observed | None) -> Iterator[Reason]:
    nats = None if seen is None else seen.bits_per_token * math.log(2)
    tokens = None if seen is None else seen.tokens_seen
    wall_s = None if seen is None else WALL_SLACK * seen.wall_s
    speed = None if seen is None else seen.most_tokens_per_s
    ceilings: dict[str, tuple[Cause, float | None]] = {
        "miner.train.steps": ("step_cap_exceeded", STEP_CAP),
        "miner.train.tokens_seen": ("token_count_exceeds_observed", tokens),
        "miner.train.wall_clock_s": ("wall_clock_exceeds_observed", wall_s),
        "miner.sys.tokens_per_s": ("mfu_above_ceiling", speed),
        "miner.train.loss": ("terminal_loss_outside_band", nats and LOSS_BAND[1] * nats),
    }
    if name not in ceilings:
        return
    cause, ceiling = ceilings[name]
    if ceiling is None:
        yield Reason(reason="ground_truth_unavailable", metric=name)
    elif value > ceiling:
        yield Reason(reason=cause, metric=name, claimed=value, expected=ceiling)
    elif cause == "terminal_loss_outside_band" and nats and value < LOSS_BAND[0] * nats:
        yield Reason(reason=cause, metric=name, claimed=value, expected=LOSS_BAND[0] * nats)
