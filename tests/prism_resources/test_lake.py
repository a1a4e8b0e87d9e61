import itertools
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

from prism_core.errors import PrismError
from prism_resources.lake import VIEWS, Lake, parquet
from prism_resources.store import exports
from prism_services.foundations.rounds import observe_chain
from prism_services.reporting.lake import publish
from tests.conftest import ROOT

REGRADE_FOREVER = """
import itertools, pathlib, sys
from prism_resources.lake import Lake, parquet
parquet.MERGED_ROWS = 150
lake = Lake(pathlib.Path(sys.argv[1]))
for turn in itertools.count():
    part = str(turn % 5)
    rows = [{"submission_id": part, "value": turn}] * (100 + turn % 50)
    lake.write("run_items", rows, part=part)
    if turn % 3 == 0:
        lake.folder("run_items").compact(lake.folder("run_items").loose())
    if turn == 4:
        print(flush=True)
"""
ANALYST = """
import duckdb, sys
db = duckdb.connect(sys.argv[1], read_only=sys.argv[2] == "read-only")
for line in sys.stdin:
    print(db.execute(line).fetchall(), flush=True)
"""


def grade(lake, **values):
    for part, value in values.items():
        lake.write("run_items", [{"submission_id": part, "value": value}] * 2, part=part)


def compact(lake):
    lake.folder("run_items").compact(lake.folder("run_items").loose())


def totals(lake):
    rows = lake.query("SELECT submission_id, sum(value) / 2 FROM run_items GROUP BY ALL")
    return dict(tuple(row.values()) for row in rows.to_pylist())


def test_every_view_has_its_columns_before_anything_is_written(tmp_path):
    found = Lake(tmp_path).query(
        "SELECT table_name, column_name, data_type FROM information_schema.columns"
    )
    assert {tuple(row.values()) for row in found.to_pylist()} == {
        (name, column, kind) for name in VIEWS for column, (kind, _) in VIEWS[name].columns.items()
    }


def test_parts_add_up_and_a_rewrite_replaces_its_own(tmp_path):
    lake = Lake(tmp_path)
    for part, value in [("a", 1), ("b", 1.5), ("a", 2)]:
        lake.write("run_items", [{"value": value, "answer": "secret"}], part=part)
    table = lake.query("FROM run_items ORDER BY value")
    assert table["value"].to_pylist() == [1.5, 2]
    assert "answer" not in table.column_names


def test_a_home_may_have_glob_characters_in_its_name(tmp_path):
    for name, value in [("run[1]", 1), ("run1", 2)]:
        Lake(tmp_path / name).write("run_items", [{"value": value}])
    assert Lake(tmp_path / "run[1]").query("FROM run_items")["value"].to_pylist() == [1]


def test_bad_sql_is_explained(tmp_path):
    with pytest.raises(PrismError, match="nowhere"):
        Lake(tmp_path).query("FROM nowhere")


def test_compaction_leaves_few_files_and_a_regrade_replaces_merged_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "MERGED_ROWS", 6)
    lake = Lake(tmp_path)
    grade(lake, a=1, b=2, c=3, d=4)
    compact(lake)
    grade(lake, b=20, e=5)
    lake.write("run_items", [], part="c")
    before = totals(lake)
    compact(lake)
    assert before == totals(lake) == {"a": 1, "b": 20, "d": 4, "e": 5}
    assert [path.parent.name for path in tmp_path.rglob("*.parquet")] == ["merged"] * 2


@pytest.mark.parametrize("step", ["replace", "unlink"])
def test_a_crash_during_compaction_loses_and_repeats_nothing(tmp_path, monkeypatch, step):
    lake, real, calls = Lake(tmp_path), getattr(Path, step), itertools.count()
    monkeypatch.setattr(parquet, "MERGED_ROWS", 4)
    grade(lake, a=1)
    compact(lake)
    grade(lake, a=10, b=2, c=3)

    def die_the_second_time(path, *arguments, **options):
        if path.name != ".lock" and next(calls) == 1:
            raise KeyboardInterrupt
        return real(path, *arguments, **options)

    monkeypatch.setattr(Path, step, die_the_second_time)
    with pytest.raises(KeyboardInterrupt):
        compact(lake)
    after_the_crash = totals(lake)
    compact(lake)
    assert after_the_crash == totals(lake) == {"a": 10, "b": 2, "c": 3}


def test_a_regrade_during_compaction_is_kept(tmp_path, monkeypatch):
    lake = Lake(tmp_path)
    grade(lake, a=1)
    write = parquet.Folder.write

    def regraded_once_merged(self, path, *rest):
        return (write(self, path, *rest), path.parent.name == "merged" and grade(lake, a=2))[0]

    monkeypatch.setattr(parquet.Folder, "write", regraded_once_merged)
    compact(lake)
    assert totals(lake) == {"a": 2}


def test_a_part_that_is_merged_between_listing_and_opening_is_seen(tmp_path, monkeypatch):
    lake, listed = Lake(tmp_path), parquet.Folder.loose
    grade(lake, a=1)

    def list_and_compact(folder):
        folder.compact(parts := listed(folder))
        return parts

    monkeypatch.setattr(parquet.Folder, "loose", list_and_compact)
    assert totals(lake) == {"a": 1}


@pytest.mark.slow
def test_each_row_is_seen_once_while_another_process_regrades_and_compacts(tmp_path):
    query = "SELECT submission_id, value, count(*) AS n FROM run_items GROUP BY ALL ORDER BY 1"
    command, turns = [sys.executable, "-c", REGRADE_FOREVER, tmp_path], set()
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            while len(turns) < 5:
                assert writer.poll() is None
                rows = Lake(tmp_path).query(query).to_pylist()
                assert [row["submission_id"] for row in rows] == list("01234")
                assert all(row["n"] == 100 + row["value"] % 50 for row in rows)
                turns.add(rows[0]["value"])
        finally:
            writer.kill()


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["read-only", "read-write"])
def test_an_analyst_who_holds_the_database_open_holds_up_nobody(tmp_path, mode):
    lake, total = Lake(tmp_path / "lake"), "SELECT sum(value) FROM run_items"

    def publish(**values):
        grade(lake, **values)
        compact(lake)
        lake.write_database()

    def ask(sql):
        print(sql, file=analyst.stdin, flush=True)
        return analyst.stdout.readline().strip()

    publish(a=1)
    command, pipe = [sys.executable, "-c", ANALYST, lake.database, mode], subprocess.PIPE
    with subprocess.Popen(command, cwd="/", stdin=pipe, stdout=pipe, text=True) as analyst:
        assert ask(total) == "[(2.0,)]"
        if mode == "read-write":
            assert ask("CREATE TABLE mine AS FROM range(200000)") == "[(200000,)]"
        publish(a=3, b=4)
        assert ask(total) == "[(2.0,)]"
        with duckdb.connect(lake.database, read_only=True) as db:
            assert db.sql(total).fetchall() == [(14,)]
            assert {name for (name,) in db.sql("SHOW TABLES").fetchall()} == set(VIEWS)
    with duckdb.connect(lake.database) as db:
        assert db.sql(total).fetchall() == [(14,)]


def test_damaged_files_are_named_and_set_aside_and_the_rest_is_published(
    platform, monkeypatch, caplog
):
    monkeypatch.setattr(parquet, "MERGED_ROWS", 1)
    grade(platform.lake, a=1, b=2)
    observe_chain(platform, platform.chain)
    publish(platform)
    damaged = [
        platform.lake.folder("run_items").merged()[0],
        platform.lake.folder("leaves").merged()[0],
    ]
    for path in damaged:
        path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(PrismError, match=f"{damaged[1]} is damaged"):
        platform.lake.query("select count(*) from leaves")
    assert publish(platform)["run_items"] == 2 and totals(platform.lake) == {"b": 2}
    assert all(str(path.with_suffix(".damaged")) in caplog.text for path in damaged)


def test_a_long_series_keeps_its_end_and_a_wide_histogram_its_total():
    numbers = list(range(10_000))
    series = list(exports._points({"kind": "series", "step": numbers, "value": numbers}))
    assert (len(series), series[-1]) == (exports.MAX_POINTS, {"step": 9999, "value": 9999})
    rows = list(
        exports._points({"kind": "histogram", "boundaries": numbers[1:], "counts": numbers})
    )
    assert (len(rows), sum(row["value"] for row in rows)) == (exports.MAX_POINTS, sum(numbers))
    assert [(row["bucket_low"], row["bucket_high"]) for row in (rows[0], rows[-1])] == [
        (None, 50),
        (9950, None),
    ]
