"""One `org.*` figure."""

from pydantic import Field

from prism_core.record import Record


class Metric(Record):
    value: float
    clusters: dict[str, float] = Field(default_factory=dict)
    """What the bootstrap resamples."""
    censored: str | None = None
    """Why it could not be measured. The value is then the worst that the key can have."""
