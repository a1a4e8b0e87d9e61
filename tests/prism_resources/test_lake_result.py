"""An export keeps every column and every value, as DuckDB, pyarrow and pandas read it back."""

import csv
import json
import math
import resource
from decimal import Decimal

import duckdb
import pandas as pd
import pyarrow.csv
import pyarrow.parquet
import pytest
from typer.testing import CliRunner

from prism_cli.commands.results import app
from prism_core.errors import PrismError
from prism_resources.lake import Lake, frames

pytestmark = pytest.mark.slow

EVERY_TYPE = """
SELECT *, [hugeint] AS huge_list, MAP {[1, 2]: uhugeint, [3]: 1} AS list_keys,
       MAP {DATE 'infinity': interval} AS date_keys, {'at': [time_tz], 'u': "union"} AS deep,
       CASE WHEN bool THEN 'nan' WHEN NOT bool THEN '-inf' END::DOUBLE AS odd,
       CASE WHEN bool THEN 'infinity' WHEN NOT bool THEN '-infinity' END::TIMESTAMP_NS AS never,
       CASE WHEN bool THEN '' WHEN NOT bool THEN 'NaN "inf" \\' END AS empty,
       '0044-03-15 (BC)'::DATE AS ides, struct::VARIANT AS variant, '{"a": null}'::JSON AS json,
       NULL AS nothing, [] AS none
FROM test_all_types()
"""


@pytest.fixture
def sql(tmp_path):
    def run(*arguments):
        arguments, home = ["sql", *map(str, arguments)], {"PRISM_HOME": str(tmp_path / "home")}
        return CliRunner().invoke(app, arguments, env=home, catch_exceptions=False).stdout

    return run


def strict(text):
    return json.loads(text, parse_float=Decimal, parse_constant=pytest.fail)


def read_csv(path):
    options = "header = true, all_varchar = true, allow_quoted_nulls = false, delim = ','"
    return duckdb.connect().sql(f"FROM read_csv('{path}', {options})")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    with Lake(folder).result(EVERY_TYPE) as result:
        assert [len(row) for row in result.text_rows()] == [len(result.names)] * 3
        result.write_csv(folder / "all.csv")
        result.write_parquet(folder / "all.parquet")
        (folder / "all.json").write_text("\n".join(result.json_lines()), encoding="ascii")
    with duckdb.connect() as db:
        db.execute(f"CREATE TABLE original AS {EVERY_TYPE}")
        yield folder, db


def changed_columns(db, read_back):
    """Names the columns of a table that differ from the original, once they have its types again.

    Values are compared as text too, because DuckDB holds a month equal to 30 days.
    """
    original, copy, changed = db.table("original"), db.table(read_back), []
    assert copy.columns == original.columns
    for name, kind, stored in zip(original.columns, original.types, copy.types, strict=True):
        theirs, ours = f'"{name}"', f'"{name}"::{kind}'
        if str(stored) == "JSON" or "UNION" in str(kind):  # JSON has no cast to a union
            theirs, ours = f"to_json({theirs})", f'to_json("{name}")'
        found = copy.project(f"({ours})::VARCHAR").fetchall()
        if found != original.project(f"{theirs}::VARCHAR").fetchall():
            changed.append(name)
    return changed


def test_parquet_keeps_every_type(exported):
    folder, db = exported
    path = folder / "all.parquet"
    db.execute(f"CREATE TABLE by_duckdb AS FROM '{path}'")
    assert changed_columns(db, "by_duckdb") == []
    by_arrow = pyarrow.parquet.read_table(path)
    db.from_arrow(by_arrow).create("by_arrow")
    assert changed_columns(db, "by_arrow") == []
    assert len(by_arrow.to_pylist()) == 3
    assert list(pd.read_parquet(path).map(repr)) == by_arrow.column_names
    frame = pd.read_parquet(path, dtype_backend="pyarrow")
    assert (frame["ubigint"][1], frame["uhugeint"][1]) == (2**64 - 1, str(2**128 - 1))


def test_csv_keeps_every_type(exported):
    folder, db = exported
    path, original = folder / "all.csv", db.table("original")
    nested = ("list", "array", "struct", "tuple", "map", "union", "variant")
    cells = (
        f'to_json("{name}")::VARCHAR' if kind.id in nested else f'"{name}"::VARCHAR'
        for name, kind in zip(original.columns, original.types, strict=True)
    )
    expected = original.project(", ".join(cells)).fetchall()
    assert read_csv(path).columns == original.columns and read_csv(path).fetchall() == expected
    as_text = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(original.columns, "string"),
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    rows = pyarrow.csv.read_csv(path, convert_options=as_text).to_pylist()
    assert [tuple(row.values()) for row in rows] == expected
    frame = pd.read_csv(path, dtype=str, keep_default_na=False, engine="python")
    assert frame.to_numpy().tolist() == [[cell or "" for cell in row] for row in expected]


def test_json_keeps_every_type(exported):
    folder, db = exported
    low, high, null = rows = strict((folder / "all.json").read_text())
    original = db.table("original")
    assert [list(row) for row in rows] == [original.columns] * 3
    for name, kind in zip(original.columns, original.types, strict=True):
        if not isinstance(high[name], list | dict):
            back = db.sql(f"SELECT (unnest(?::VARCHAR[])::{kind})::VARCHAR", params=[
                [None if row[name] is None else str(row[name]) for row in rows]
            ])  # fmt: skip
            assert back.fetchall() == original.project(f'"{name}"::VARCHAR').fetchall(), name
    assert (low["hugeint"], high["uhugeint"]) == (-(2**127), 2**128 - 1)
    assert high["dec38_10"] == Decimal(f"{'9' * 28}.{'9' * 10}")
    assert high["double_array"] == [42, "NaN", "Infinity", "-Infinity", None, -42]
    assert high["list_keys"] == {"[1, 2]": 2**128 - 1, "[3]": 1}
    assert high["deep"] == {"at": ["24:00:00-15:59:59"], "u": {"age": 5}}
    assert (high["empty"], null["empty"], high["json"]) == ("", None, '{"a": null}')


def test_the_terminal_and_a_data_frame_take_every_type(sql, exported, tmp_path):
    assert "5877642-06-25 (BC)" in sql("SELECT date, make_type('int') FROM test_all_types()")
    (tmp_path / "lake").mkdir()
    frame = frames.query(EVERY_TYPE, home=tmp_path)
    assert (
        list(frame.map(repr)) == exported[1].table("original").columns
        and frame["bigint"][1] == 2**63 - 1
    )


def test_ordinary_sums_and_dates_keep_their_types(sql, tmp_path):
    query = "SELECT sum(9007199254740993), [DATE '9999-12-31'], to_timestamp(0), TIME '23:59:59'"
    sql(query, "--parquet", tmp_path / "a")
    types = duckdb.connect().read_parquet(str(tmp_path / "a")).types
    assert list(map(str, types)) == ["DECIMAL(38,0)", "DATE[]", "TIMESTAMP WITH TIME ZONE", "TIME"]
    assert pd.read_parquet(tmp_path / "a").iloc[0, 0] == 2**53 + 1


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("SELECT a.s, b.s FROM (SELECT 0 s) a, (SELECT 1 s) b", ["s", "s_1"]),
        ('SELECT 0 a, 1 "A", 2 a_1, 3 a, 4 "A_1"', ["a", "A_2", "a_1", "a_3", "A_1_1"]),
        ('SELECT 0 "x"",\ny", 1 c1, 2 "é", 3 "É"', ['x",\ny', "c1", "é", "É_1"]),
        ("SELECT 0 __filename", ["__filename_1"]),
    ],
)
def test_every_column_gets_a_name_of_its_own(sql, tmp_path, query, names):
    expected = [{name: at for at, name in enumerate(names)}]
    assert strict(sql(query, "--json", "--parquet", tmp_path / "p")) == expected
    assert pd.read_parquet(tmp_path / "p").to_dict("records") == expected
    sql(query, "--csv", tmp_path / "c")
    assert pd.read_csv(tmp_path / "c").to_dict("records") == expected
    (tmp_path / "lake").mkdir()
    assert frames.query(query, home=tmp_path).to_dict("records") == expected


def test_no_rows_keep_their_columns(sql, tmp_path):
    query = "FROM submissions JOIN scores ON id = submission_id"
    assert strict(sql(query, "--json", "--parquet", tmp_path / "p")) == []
    sql(query, "--csv", tmp_path / "c")
    names = list(pd.read_parquet(tmp_path / "p"))
    assert {"score", "score_1"} < set(names) and read_csv(tmp_path / "c").fetchall() == []
    assert (tmp_path / "c").read_text() == ",".join(f'"{name}"' for name in names) + "\n"


def test_the_query_runs_once_and_keeps_its_order(sql, tmp_path):
    query = "SELECT random() AS r FROM range(30000) ORDER BY r"
    printed = [row["r"] for row in json.loads(sql(query, "--json", "--csv", tmp_path / "c"))]
    written = pd.read_csv(tmp_path / "c", float_precision="round_trip")["r"].tolist()
    assert len(printed) == 30000 and printed == sorted(printed) == written


def test_the_catalogue_shows_only_the_views(sql):
    shown = {row["name"] for row in strict(sql("SHOW TABLES", "--json"))}
    assert "scores" in shown and not any("prism" in name for name in shown)


def test_a_lone_null_is_still_a_row_of_csv(sql, tmp_path):
    sql("SELECT unnest([1, NULL, 2]) AS n", "--csv", tmp_path / "c")
    assert [math.isnan(n) for n in pd.read_csv(tmp_path / "c")["n"]] == [False, True, False]
    sql("SELECT unnest(['', NULL, 'a', NULL]) AS n", "--csv", tmp_path / "c")
    assert read_csv(tmp_path / "c").fetchall() == [("",), (None,), ("a",), (None,)]


def test_csv_defuses_formulas_and_leaves_numbers(tmp_path):
    risky = ["=1+1", "+1", "-1", "@SUM(A1)", "\t1", "\r1", "  =1", "\uff1d1", "\u2003=1", "'=1"]
    plain = ["a=b", 'x",=1\n=2', "é", "'a"]
    query = """SELECT unnest(?) AS "=name", -1.5 AS "'=name", '=1'::BLOB, '=1'::ENUM ('=1') AS e"""
    with Lake(tmp_path).result(query, [risky + plain]) as result:
        result.write_csv(tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        texts, numbers, blobs, enums = zip(*csv.reader(file), strict=True)
    assert list(texts) == [f"'{text}" for text in ["=name", *risky]] + plain
    assert set(numbers) == {"''=name", "-1.5"} and {*blobs[1:], *enums[1:]} == {"'=1"}


def test_neither_a_value_nor_a_name_can_steer_a_terminal(sql):
    text = "[red]\x1b[2J\x9b\u202e🦆"
    query = f"PIVOT (SELECT '{text}' AS label) ON label USING first(label)"
    assert sql(query).count("[red]") == 2 and not {*"\x1b\x9b\u202e"} & {*sql(query)}
    assert sql(query, "--json").isascii() and strict(sql(query, "--json")) == [{text: text}]


def test_a_pivot_on_any_text_is_exported(sql, tmp_path):
    query = "PIVOT (SELECT unnest(['', 'a' || chr(0) || 'b', 'A', 'a', '*']) AS label) ON label"
    (row,) = strict(sql(query, "--json", "--parquet", tmp_path / "p"))
    assert len(row) == 5 and pd.read_parquet(tmp_path / "p").to_dict("records") == [row]


def test_a_statement_without_a_result_prints_no_rows(sql):
    assert strict(sql("/* nothing */", "--json")) == [] and not sql("/* nothing */").strip()


@pytest.mark.parametrize("option", ["--csv", "--parquet"])
@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("/* nothing */", "returns no columns"),
        ("SELECT '\udcff'", "not UTF-8"),
        ("SELECT if(range < 5000, 1, error('too late')) FROM range(9000)", "too late"),
        ("SELECT random() FROM range(9000)", "cannot write .*too large"),
    ],
)
def test_a_failed_export_leaves_the_earlier_file_and_no_other(
    sql, tmp_path, monkeypatch, option, query, cause
):
    monkeypatch.setattr("sys.dont_write_bytecode", True)  # the size limit would cut such a file
    (path := tmp_path / "out/file").parent.mkdir()
    path.write_text("earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(PrismError, match=cause):
            sql(query, option, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(path.parent.iterdir()) == [path] and path.read_text() == "earlier"
