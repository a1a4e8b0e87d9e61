"""Turns a case into text for the model, and keeps rivals' source out of what the model says.

Wherever material is left out, the text says so.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping

from prism_core.review import ReviewInput, tropes_in
from prism_core.submission import Json
from prism_resources.llm.client import fault
from prism_resources.llm.prompts import Fence

PART_CHARS = 120_000
MAX_PARTS = 20
"""The most parts in a review, which is enough for the largest patch that intake accepts."""
OVERLAP_CHARS = 2_000
"""Parts overlap by this much, so that lines on a boundary are whole in one part."""
FIELD_CHARS = 8_000
SERIES_POINTS = 12
WITHHELD = "A line of evidence is withheld, as it quotes another miner's source."
RUN_WORDS = 3
_WORD = re.compile(r"\w+")
_NOT_PROSE = re.compile(r"[_\d]|[a-z][A-Z]")


def text_of(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="replace")


def listing(files: Mapping[str, bytes]) -> str:
    """Returns the files as one text. Model code comes first, as it matters most."""
    paths = sorted(files, key=lambda p: (not p.endswith(".py"), "model" not in p.split("/")[-1], p))
    return "\n".join(f"=== {path}\n{text_of(files[path])}" for path in paths)


def patch_text(case: ReviewInput) -> str:
    return text_of(case.patch) or listing(case.delta.files)


def quoted_parts(case: ReviewInput, fence: Fence) -> list[str]:
    """Splits the whole patch into parts. Raises OperatorFault rather than drop any of it."""
    text = patch_text(case)
    starts = range(0, max(len(text) - OVERLAP_CHARS, 1), PART_CHARS - OVERLAP_CHARS)
    if len(starts) > MAX_PARTS:
        raise fault(f"the patch needs {len(starts)} parts, and a review takes {MAX_PARTS} at most")
    return [
        fence.quote(f"The candidate, part {n} of {len(starts)}:", text[at : at + PART_CHARS])
        for n, at in enumerate(starts, 1)
    ]


def cut(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]}\n[{len(text) - limit} more characters are not shown]"


def records(case: ReviewInput) -> dict[str, Json]:
    """Returns the run's results, by the file names that the model sees."""
    tokenizer = (case.metrics or {}).get("tokenizer")
    named = {
        "metrics.json": case.metrics,
        "tokenizer.json": tokenizer,
        "traces.json": case.traces,
        "receipt.json": case.receipt,
    }
    return {name: record for name, record in named.items() if record is not None}


def quoted_records(case: ReviewInput, fence: Fence) -> Iterator[str]:
    for name, record in records(case).items():
        # Each field has its own limit, so one that a miner fills cannot crowd out the rest.
        lines = [
            f"{key}: {cut(json.dumps(_summary(value, key)), FIELD_CHARS)}"
            for key, value in _fields(record)
            if (name, key.split(".")[0]) != ("metrics.json", "tokenizer")
        ]
        yield fence.quote(f"A summary of {name}, which read_file has whole:", "\n".join(lines))


def _fields(record: Json) -> Iterator[tuple[str, object]]:
    for key, value in record.items():
        if key in ("battery", "train", "exam") and isinstance(value, dict):
            yield from ((f"{key}.{inner}", each) for inner, each in value.items())
        else:
            yield key, value


def _summary(value: object, key: str = "") -> object:
    if isinstance(value, float):
        return float(f"{value:.5g}")
    if isinstance(value, dict):
        if key == "clusters":
            return f"{len(value)} items"
        return {name: _summary(each, name) for name, each in value.items()}
    if not isinstance(value, list | tuple):
        return value
    if len(value) <= SERIES_POINTS or all(isinstance(each, str) for each in value):
        return [_summary(each) for each in value]
    picks = [value[n * (len(value) - 1) // (SERIES_POINTS - 1)] for n in range(SERIES_POINTS)]
    summary: Json = {"count": len(value), "evenly_spaced": picks}
    if all(isinstance(each, float) for each in value):
        summary |= {"min": min(value), "max": max(value), "mean": sum(value) / len(value)}
    return _summary(summary)


def redact_evidence(case: ReviewInput, lines: Iterable[str]) -> tuple[str, ...]:
    """Replaces each line that has a name, a number or a phrase found only in a rival's source.

    Evidence is public. The replacement counts as the line did, so redaction never changes who is
    paid.
    """
    own = _words(f"{patch_text(case)} {listing(case.delta.files)}")
    theirs = _words(" ".join(listing(each.files) for each in case.neighbours))
    kept = []
    for line in lines:
        words = _WORD.findall(line)
        runs = [" ".join(words[at : at + RUN_WORDS]) for at in range(len(words) - RUN_WORDS + 1)]
        quotes = [_words(each) for each in (*runs, *filter(_NOT_PROSE.search, words))]
        if not any(quote in theirs and quote not in own for quote in quotes):
            kept.append(line)
        elif tropes := tropes_in(line):
            kept.append(f"Standard parts: {', '.join(tropes)}.")
        else:
            kept.append(WITHHELD)
    return tuple(kept)


def _words(text: str) -> str:
    return f" {' '.join(_WORD.findall(text.lower()))} "
