"""Reads rows from local files. Each row carries its place, for an error message to name."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError
from pydantic_core import from_json

from prism_core.errors import PrismError

_LINE_END = re.compile(r"\r*\n|\r")  # str.splitlines also cuts at characters legal in JSON strings


class Row(NamedTuple):
    place: str
    values: dict[str, object]


def read_rows(path: Path) -> Iterator[Row]:
    """Yields the rows of a `.jsonl` or `.parquet` file. Raises PrismError, naming the cause."""
    try:
        yield from _parquet_rows(path) if path.suffix == ".parquet" else _jsonl_rows(path)
    except OSError as error:
        raise PrismError(f"Cannot read {path}: {error.strerror or error}.") from error


def parse_line(line: str, place: str) -> Row:
    try:
        values = from_json(line)
    except ValueError as error:
        cause = str(error).replace("line 1 column", "column")
        raise PrismError(f"{place}: not one JSON object on one line ({cause}).") from error
    if not isinstance(values, dict):
        raise PrismError(f"{place}: expected a JSON object, one to a line.")
    return Row(place, values)


def explain(error: ValueError) -> str:
    """Returns what is wrong with a record, on one line and without quoting the record."""
    if not isinstance(error, ValidationError):
        return str(error)
    return "; ".join(
        ": ".join(filter(None, [".".join(map(str, fault["loc"])), fault["msg"]]))
        for fault in error.errors()
    ).replace("Value error, ", "")


def _jsonl_rows(path: Path) -> Iterator[Row]:
    for number, raw in enumerate(_LINE_END.split(_decode(path)), start=1):
        line = raw.lstrip("\ufeff")  # files joined with `cat` keep a byte-order mark each
        if line.strip():
            yield parse_line(line, f"{path}, line {number}")


def _decode(path: Path) -> str:
    """Decodes UTF-8 or UTF-16. Guessing at a legacy code page could alter the prompts."""
    data = path.read_bytes()
    encoding = json.detect_encoding(data)
    if encoding.startswith("utf-32"):
        raise PrismError(f"{path} is encoded as UTF-32. Save it as UTF-8.")
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = len(_LINE_END.split(error.object[: error.start].decode(error.encoding)))
        raise PrismError(
            f"{path}, line {line}: byte 0x{error.object[error.start]:02x} is not valid "
            f"{error.encoding.upper()}, so the file is damaged or in another encoding, "
            "such as Windows-1252. Save it as UTF-8."
        ) from error


def _parquet_rows(path: Path) -> Iterator[Row]:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError as error:
        raise PrismError(f"Reading {path} needs pyarrow, from the [train] extra.") from error
    try:
        with parquet.ParquetFile(path) as file:
            rows = (row for batch in file.iter_batches(256) for row in batch.to_pylist())
            for number, values in enumerate(rows):
                yield Row(f"{path}, row {number}", values)
    except (ArrowException, UnicodeDecodeError) as error:
        raise PrismError(f"{path} is not a readable Parquet file: {error}") from error
