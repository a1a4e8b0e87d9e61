"""Reads the composite's inputs from a METRICS_JSON. Whatever is malformed counts as missing."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple


class Reading(NamedTuple):
    value: float
    """The point estimate, which need not be the mean of the clusters."""
    clusters: tuple[float, ...] = ()
    """The clusters' values, in the order of their ids."""


class ReadingPair(NamedTuple):
    """One metric on public items, which may have been trained on, and on private items."""

    group: object
    metric: str
    public: Reading
    private: Reading


def member(node: object, *path: str) -> object:
    for key in path:
        node = node.get(key) if isinstance(node, Mapping) else None
    return node


def number(value: object) -> float | None:
    """Returns a JSON number as a float, and None for anything else, including a boolean."""
    return float(value) if isinstance(value, int | float) and not isinstance(value, bool) else None


def org_series(metrics_json: Mapping[str, object]) -> dict[str, Reading]:
    entries = member(metrics_json, "battery", "metrics")
    if not isinstance(entries, Mapping):
        return {}
    return {
        key: series
        for key, entry in entries.items()
        if key.startswith("org.") and (series := _series(entry))
    }


def reading_pairs(metrics_json: Mapping[str, object]) -> Iterator[ReadingPair]:
    rows = member(metrics_json, "battery", "mirrors")
    for row in rows if isinstance(rows, list) else ():
        public, private = _series(member(row, "public")), _series(member(row, "mirror"))
        if public and private and isinstance(metric := member(row, "metric"), str):
            yield ReadingPair(member(row, "group"), metric, public, private)


def _series(entry: object) -> Reading | None:
    """Reads one metric. A censored metric needs no special case: it already has the worst value."""
    fields = entry if isinstance(entry, Mapping) else {"value": entry}
    value, by_id = number(fields.get("value")), fields.get("clusters", {})
    if value is None or not isinstance(by_id, Mapping):
        return None
    clusters = tuple(x for key in sorted(by_id) if (x := number(by_id[key])) is not None)
    return Reading(value, clusters) if len(clusters) == len(by_id) else None
