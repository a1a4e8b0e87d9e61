"""What the composite reads from a METRICS_JSON. Whatever is malformed counts as missing."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple


class Series(NamedTuple):
    value: float
    """The point estimate, which need not be the mean of the clusters."""
    clusters: tuple[float, ...] = ()
    """In the order of their ids."""


class Pair(NamedTuple):
    """One metric on public items, which may have been trained on, and on private twins."""

    group: object
    metric: str
    public: Series
    mirror: Series


def member(node: object, *path: str) -> object:
    for key in path:
        node = node.get(key) if isinstance(node, Mapping) else None
    return node


def number(value: object) -> float | None:
    """JSON's `true` is no number, though Python's is."""
    return float(value) if isinstance(value, int | float) and not isinstance(value, bool) else None


def org_series(metrics_json: Mapping[str, object]) -> dict[str, Series]:
    entries = member(metrics_json, "battery", "metrics")
    if not isinstance(entries, Mapping):
        return {}
    return {
        key: series
        for key, entry in entries.items()
        if key.startswith("org.") and (series := _series(entry))
    }


def mirror_pairs(metrics_json: Mapping[str, object]) -> Iterator[Pair]:
    rows = member(metrics_json, "battery", "mirrors")
    for row in rows if isinstance(rows, list) else ():
        public, mirror = _series(member(row, "public")), _series(member(row, "mirror"))
        if public and mirror and isinstance(metric := member(row, "metric"), str):
            yield Pair(member(row, "group"), metric, public, mirror)


def _series(entry: object) -> Series | None:
    """A censored metric needs no rule of its own: its value is already the worst there is."""
    fields = entry if isinstance(entry, Mapping) else {"value": entry}
    value, by_id = number(fields.get("value")), fields.get("clusters", {})
    if value is None or not isinstance(by_id, Mapping):
        return None
    clusters = tuple(x for key in sorted(by_id) if (x := number(by_id[key])) is not None)
    return Series(value, clusters) if len(clusters) == len(by_id) else None
