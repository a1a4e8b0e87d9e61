"""Gives a query's result as JSON, CSV, Parquet, Arrow or text, without losing a column or a value.

The query runs once, its rows stay in memory, and DuckDB converts and writes the values. This
module chooses only the columns' names, and which types a format has to hold as text.

A repeated name, in any case, gets `_1`, `_2` and so on. A file appears whole or not at all. Text is
DuckDB's own, so a cast brings the value back.

- JSON keeps every digit of a number, though Python's `json` needs `parse_float=Decimal` to read
  them all. NaN, the infinities, times and blobs are strings. Lists, structs and maps are nested, a
  map's keys are text, and a union's value is under its tag.
- CSV has an empty cell for null, `""` for empty text, and JSON for nested values. Text that starts
  like a formula, even behind spaces or apostrophes, gets one apostrophe in front. pandas reads `""`
  as null, and so does DuckDB without `allow_quoted_nulls = false`. If the only column is text, a
  null is a blank line, which pandas keeps only with `skip_blank_lines=False`.
- Parquet holds the types in `PORTABLE` and `PORTABLE_IF` as they are, with `HUGEINT` as
  `DECIMAL(38,0)`. One value of any other kind makes its whole column text, because pandas could
  not read the file otherwise.
"""

import itertools
import json
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import duckdb
import pyarrow as pa
from duckdb.sqltypes import VARCHAR, DuckDBPyType

from prism_core.errors import PrismError
from prism_resources.files import atomic_path

INTEGERS = {
    sign + size for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint")
}
NUMBERS = {*INTEGERS, "hugeint", "uhugeint", "bignum", "float", "double", "decimal"}
MOMENTS = {
    "date",
    *(f"timestamp{variant}" for variant in ("", "_s", "_ms", "_ns", " with time zone", "tz_ns")),
}
NEVER_TEXT = {*NUMBERS, *MOMENTS, "boolean", "interval", "time", "time_ns", "time with time zone"}
NESTED = {"list", "array", "struct", "tuple", "map", "union", "variant"}

PORTABLE = {*INTEGERS, "float", "double", "decimal", "boolean", "varchar", "blob", "uuid"}
"""The types of which Parquet holds every value, in a way that pyarrow and pandas read."""
PORTABLE_IF = {
    **dict.fromkeys(("hugeint", "uhugeint"), "TRY_CAST(v AS DECIMAL(38, 0)) IS NOT NULL"),
    **dict.fromkeys(MOMENTS, r"regexp_matches(v::VARCHAR, '^\d{4}-\d\d-\d\d($| \d)')"),
    "time": "v < TIME '24:00:00'",
}
"""The types that are portable if each value `v` passes a test. Python's years are 1 to 9999."""

FORMULA = r"^('*(?:[\t\r\n]|[\p{Z}\x00-\x1f\x85\x{feff}]*[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]))"
"""Text that a spreadsheet would run. Apostrophes before it match too, so defusing can be undone."""
STRING_OR_NONFINITE = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|-?(?:nan|inf(?:inity)?)', re.IGNORECASE)
UNUSABLE_NAMES = ("", "__filename", "__fragment_index", "__batch_index", "__last_in_fragment")
"""pyarrow, and so pandas, cannot read a Parquet file with one of its own columns' names."""
NOT_ASCII = re.compile(r"[^\x00-\x7e]+")


def distinct_names(names: Sequence[str]) -> list[str]:
    """Adds `_1`, `_2` and so on to each repeated or unusable name. Case makes no difference.

    A new name is never one that the query gave to another column.
    """
    given, used, distinct = {name.casefold() for name in names}, {*UNUSABLE_NAMES}, []
    for name in names:
        if name.casefold() in used:
            free = (n for n in itertools.count(1) if f"{name}_{n}".casefold() not in given)
            distinct.append(f"{name}_{next(free)}")
        else:
            distinct.append(name)
        used.add(name.casefold())
        given.add(distinct[-1].casefold())
    return distinct


class Result:
    """The rows of one statement. It is usable for as long as its connection is open."""

    def __init__(
        self, db: duckdb.DuckDBPyConnection, relation: duckdb.DuckDBPyRelation | None
    ) -> None:
        self._db = db
        self.names = [] if relation is None else distinct_names(relation.columns)
        self._types: dict[str, DuckDBPyType] = {}
        if relation is not None:
            columns = (
                f"#{at}{'::VARCHAR' if str(kind.id) == 'type' else ''} AS c{at}"
                for at, kind in enumerate(relation.types, 1)
            )
            self._rows = relation.project(", ".join(columns)).materialize()
            self._types = dict(zip(self._rows.columns, self._rows.types, strict=True))

    def __len__(self) -> int:
        return len(self._rows) if self.names else 0

    def text_rows(self) -> list[tuple[str | None, ...]]:
        return self._rows.project("COLUMNS(*)::VARCHAR").fetchall() if self.names else []

    def json_lines(self) -> Iterator[str]:
        """Yields the lines of an ASCII JSON list, which has an object for each row."""
        pairs = []
        for name, (column, kind) in zip(self.names, self._types.items(), strict=True):
            value = f"{column}::VARCHAR" if kind.id == "varchar" else column  # JSON text stays text
            pairs += [duckdb.ConstantExpression(name), duckdb.SQLExpression(value)]
        yield "["
        if last := len(self):
            objects = self._rows.project(duckdb.FunctionExpression("json_object", *pairs))
            batches = (batch[0].to_pylist() for batch in objects.to_arrow_reader(10_000))
            for at, row in enumerate(itertools.chain.from_iterable(batches), 1):
                yield f" {_strict_json(row)}{',' if at < last else ''}"
        yield "]"

    def to_arrow(self) -> pa.Table:
        """Returns a table that pandas can convert."""
        if not self.names:
            return pa.table({})
        return self._portable({*PORTABLE, "enum", "interval"}).to_arrow_table()

    def write_parquet(self, path: Path) -> None:
        self._require_columns(path)
        self._copy(self._portable(PORTABLE), path, "FORMAT parquet, COMPRESSION zstd")

    def write_csv(self, path: Path) -> None:
        """Writes UTF-8 CSV. Text that a spreadsheet would run gets an apostrophe; numbers never do.

        Text and names are always quoted, as spreadsheets also split cells at semicolons and tabs.
        """
        self._require_columns(path)
        defused = self._db.execute(f"SELECT {_defused('unnest(?)')}", [self.names]).fetchall()
        names = distinct_names([name.replace('"', '""') for (name,) in defused])
        cells, texts = [], []
        for column, kind in self._types.items():
            cell = f"to_json({column})" if kind.id in NESTED else column
            if kind.id not in NEVER_TEXT:
                cell = _defused(cell)
                texts.append(column)
            elif len(names) == 1:  # most readers would skip the blank line that a null makes
                cell = f"coalesce({cell}::VARCHAR, '')"
            cells.append(f"{cell} AS {column}")
        options = "FORMAT csv, HEADER false, PREFIX $2, SUFFIX $3"
        options += f", FORCE_QUOTE ({', '.join(texts)})" if texts else ""
        header = ",".join(f'"{name}"' for name in names) + ("\n" if len(self) else "")
        self._copy(self._rows.project(", ".join(cells)), path, options, header, "\n")

    def _portable(self, kept: Collection[str]) -> duckdb.DuckDBPyRelation:
        rows = self._rows
        columns = (
            duckdb.ColumnExpression(column)
            .cast(_portable_type(rows.project(f"{column} AS v"), kept))
            .alias(name)
            for column, name in zip(self._types, self.names, strict=True)
        )
        return rows.project(*columns)

    def _require_columns(self, path: Path) -> None:
        if not self.names:
            raise PrismError(f"the statement returns no columns, so {path} was not written")

    def _copy(
        self, rows: duckdb.DuckDBPyRelation, path: Path, options: str, *parameters: str
    ) -> None:
        self._db.register("prism_sql_export", rows)
        try:
            with atomic_path(path.absolute()) as partial:
                self._db.execute(
                    f"COPY prism_sql_export TO $1 ({options})", [str(partial), *parameters]
                )
        except (OSError, duckdb.IOException) as error:
            raise PrismError(f"cannot write {path}: {error}") from None


def _portable_type(values: duckdb.DuckDBPyRelation, kept: Collection[str]) -> DuckDBPyType:
    """Returns a type that holds the column `v` exactly: its own where possible, or else text."""
    kind = values.types[0]

    def of(part: str) -> DuckDBPyType:
        return _portable_type(values.project(f"{part} AS v"), kept)

    match kind.id:
        case "list" | "array":  # pyarrow cannot read a fixed-size array that is null
            return duckdb.list_type(of("unnest(v)"))
        case "map":
            return duckdb.map_type(of("unnest(map_keys(v))"), of("unnest(map_values(v))"))
        case "struct" | "tuple" if kind.children:
            fields = enumerate((name for name, _ in kind.children), 1)
            return duckdb.struct_type(
                {name or f"element{at}": of(f"struct_extract_at(v, {at})") for at, name in fields}
            )
        case id if id in NESTED:
            return duckdb.sqltype("JSON")
        case id if id in PORTABLE_IF and not len(
            values.filter(f"v IS NOT NULL AND NOT ({PORTABLE_IF[id]})")
        ):
            return duckdb.decimal_type(38, 0) if id in NUMBERS else kind
    return kind if kind.id in kept else VARCHAR


def _defused(value: str) -> str:
    pattern = duckdb.ConstantExpression(FORMULA)
    return rf"regexp_replace({value}::VARCHAR, {pattern}, '''\1')"


def _strict_json(text: str) -> str:
    """Quotes NaN and the infinities, which JSON lacks, and escapes what could steer a terminal."""

    def quoted(token: re.Match[str]) -> str:
        return token[0] if token[0].startswith('"') else f'"{json.dumps(float(token[0]))}"'

    return NOT_ASCII.sub(
        lambda run: json.dumps(run[0])[1:-1], STRING_OR_NONFINITE.sub(quoted, text)
    )
