"""Zone B: what a miner reports of their own run. It is shown as such, and never scored."""

import hashlib
import json
import math
import re
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, ValidationError, model_validator

from prism_core.errors import Refusal
from prism_core.record import Record

MAX_REPORT_BYTES = 1 << 20
MAX_SCALARS, MAX_SERIES, MAX_POINTS = 64, 16, 10_000
MAX_NAME_CHARS = 128
MAX_REPORTS = 32
"""For each submission. They are public and kept, so this bounds what one hotkey can store."""
NAME = re.compile(r"miner\.[a-z0-9_]+\.[a-z0-9_]+")
MAX_COUNT = (1 << 64) - 1


def finite(number: float | None) -> float | None:
    """JSON cannot hold NaN or an infinity, so they are kept as null."""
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
class Report:
    envelope: Envelope
    org_names: list[str]
    """Names in the organiser's namespace, which were taken out of the envelope."""


def read_report(data: bytes) -> Report:
    """Raises Refusal. Unknown keys beside `metrics` are ignored."""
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
    return Report(envelope, sorted(_shown(name) for name in body["metrics"] if name not in own))


def report_hash(submission_id: str, seq: int, prev_hash: str, envelope: Envelope) -> str:
    """Over the metrics as they are served, so anyone can work it out again."""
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
    """One too long to be a count is read as a float, which may be an infinity."""
    return int(digits) if len(digits) <= len(str(MAX_COUNT)) else float(digits)


def _shown(text: str) -> str:
    """Short, and plain ASCII whatever was sent."""
    return text[:MAX_NAME_CHARS].encode("unicode_escape").decode()


def _sha256(document: object) -> str:
    return hashlib.sha256(json.dumps(document, separators=(",", ":")).encode()).hexdigest()


def _refuse(code: str, message: str) -> Refusal:
    return Refusal(code, message, status=422)
