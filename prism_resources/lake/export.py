"""Writes a query's result to a file, which appears whole or not at all."""

import csv
import json
import math
import re
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from prism_resources.files import atomic_path

FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f\ufeff]*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def write_parquet(table: pa.Table, path: Path) -> None:
    with atomic_path(path) as partial:
        pyarrow.parquet.write_table(table, partial, compression="zstd")


def write_csv(table: pa.Table, path: Path) -> None:
    """Writes UTF-8 CSV. Text that a spreadsheet would run gets an apostrophe; numbers never do."""
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(_cell, table.column_names))
        for batch in table.to_batches(10_000):
            columns = (map(_cell, column.to_pylist()) for column in batch.columns)
            writer.writerows(zip(*columns, strict=True))


def _cell(value: object) -> object:
    is_finite = isinstance(value, float) and math.isfinite(value)
    if value is None or is_finite or isinstance(value, int | Decimal):
        return value
    text = json.dumps(value, default=str) if isinstance(value, dict | list) else str(value)
    return f"'{text}" if FORMULA.match(text) else text
