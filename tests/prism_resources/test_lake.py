import subprocess
import sys

import pytest

from prism_core.errors import PrismError
from prism_core.outcome import Score
from prism_resources.lake import VIEWS, Lake
from prism_services import analytics
from prism_services.emit import compose_leaves, deliver_leaves
from prism_services.epochs import observe_chain
from tests.conftest import ROOT
from tests.rows import ALICE, add_scored

REWRITE_FOREVER = """
import itertools, pathlib, sys
from prism_resources.lake import Lake
for turn in itertools.count(1):
    rows = [{"value": turn, "key": str(n) * (turn % 7)} for n in range(100 + turn % 50)]
    Lake(pathlib.Path(sys.argv[1])).write("run_metrics", rows)
    if turn == 1:
        print(flush=True)
"""


def test_every_view_has_its_columns_before_anything_is_written(tmp_path):
    for view, columns in VIEWS.items():
        table = Lake(tmp_path).query(f"FROM {view}")
        assert (table.num_rows, table.column_names) == (0, list(columns))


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


@pytest.mark.slow
def test_a_query_sees_one_whole_version_while_another_process_rewrites(tmp_path):
    query = "SELECT value, count(*) AS n, max(key) FROM run_metrics GROUP BY value"
    command, turns = [sys.executable, "-c", REWRITE_FOREVER, tmp_path], set()
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            while len(turns) < 20:
                assert writer.poll() is None
                (row,) = Lake(tmp_path).query(query).to_pylist()
                assert row["n"] == 100 + row["value"] % 50
                turns.add(row["value"])
        finally:
            writer.kill()


def test_publishing_copies_scores_and_leaves(make_platform, database_url):
    platform = make_platform(BASE_DATABASE_URL=database_url)
    platform.chain.register(ALICE)
    platform.chain.advance()
    epoch, marks = observe_chain(platform).epoch, [analytics.watermark(platform)]
    add_scored(platform.store, ALICE, Score(7))
    for step in (compose_leaves, deliver_leaves):
        step(platform, epoch)
        marks.append(analytics.watermark(platform))
    analytics.publish(platform)
    found = platform.lake.query(
        "SELECT score, profile, is_current, emitted_epoch, delivered "
        "FROM scores JOIN leaves USING (miner_hotkey, score)"
    )
    assert [tuple(row.values()) for row in found.to_pylist()] == [(7, "dev", True, epoch, True)]
    assert len(set(marks)) == 3
