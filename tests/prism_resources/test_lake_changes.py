"""A publication writes only what changed, and misses nothing."""

import os
import random
import shutil
import threading
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import duckdb
import pytest
import sqlalchemy as sa

from prism_core.leaves import Leaf
from prism_core.lifecycle import Status
from prism_core.outcome import Score
from prism_core.rounds import Round
from prism_core.submission import Labels
from prism_resources.lake import ITEMS, VIEWS, Lake, parquet
from prism_resources.store import Store, exports, schema
from prism_resources.store.database import copy_rows
from prism_services.foundations.rounds import observe_chain
from prism_services.grading.grade import save_items
from prism_services.reporting.lake import publish, published_watermark, watermark
from tests import samples
from tests.prism_resources.test_lake_views import (
    add_claims,
    add_run,
    measured,
    take_sealed_text,
    verify,
)
from tests.samples.test_samples import restored
from tests.support.rescoring import run_metrics
from tests.support.rows import ALICE, BOB, add_row, add_scored, store_metrics

pytestmark = pytest.mark.slow

COPIED = list(exports.SOURCES)


@pytest.fixture(autouse=True)
def small_files(monkeypatch):
    for view, source in exports.SOURCES.items():
        monkeypatch.setitem(exports.SOURCES, view, replace(source, keys_a_file=3))


def contents(lake, views=COPIED):
    """Returns each view's rows, which must be the same in the Parquet files and in the database."""
    sql = " UNION ALL ".join(f"SELECT '{v}' AS view, {v}::VARCHAR AS row FROM {v}" for v in views)
    rows = sorted(tuple(row.values()) for row in lake.query(sql).to_pylist())
    with duckdb.connect(lake.database, read_only=True) as db:
        assert sorted(db.sql(sql).fetchall()) == rows
    return rows


def from_nothing(platform, folder):
    """Returns what a first publication of a copy of the store holds."""
    folder.mkdir()
    with closing(Store.sqlite(folder / "store")) as store:
        with platform.store.read() as source, store.write() as target:
            copy_rows(source, target)
        lake = Lake(folder / "lake")
        home = SimpleNamespace(lake=lake.root, lock=platform.home.lock)
        others = {"withheld_lake": Lake(folder / "withheld"), "duties": platform.duties}
        publish(SimpleNamespace(store=store, lake=lake, home=home, **others))
    return contents(lake)


class Changes:
    """Each public method makes one kind of change, to a random submission or epoch."""

    def __init__(self, platform, seed):
        self.platform, self.rng, self.runs, self.secret = platform, random.Random(seed), [], set()
        self.metagraph = observe_chain(platform, platform.chain)
        self.reported = set()
        with platform.store.write() as tx:
            tx.sealed.add_text("1" * 64, 2)
        self.submit()

    def submit(self):
        run = add_run(self.platform, self.rng.randbytes(32).hex(), self.rng.random())
        self.runs.append(run)
        if self.rng.random() < 0.5:
            with self.platform.store.write() as tx:
                number = tx.rounds.current().number
                tx.rounds.adopt_pack(digest := f"{number:064}", "private", number)
                tx.runs.update(run.id, round=number, pack_digest=digest)
            self.secret.add(run.submission_id)
        save_items(self.platform, run.submission_id, [{"submission_id": run.submission_id}])

    def wait(self, tx, run):
        change = schema.submissions.update().filter_by(id=run.submission_id)
        tx.connection.execute(change.values(waiting_for=str(self.rng.random())))

    def end(self, tx, run):
        if not tx.submissions.get(run.submission_id).status.is_final:
            tx.submissions.move(run.submission_id, Status.TERMINATED)

    def bill(self, tx, run):
        tx.runs.update(run.id, cost_usd=self.rng.random())

    def regrade(self, tx, run):
        store_metrics(tx, run.id, run_metrics(self.rng.random(), 2.0) | measured(self.rng.random()))

    def run_again(self, tx, run):
        again = tx.runs.open(run.submission_id, backend="local", order="{}", launch_round=1)
        tx.runs.update(again.id, state="harvested")
        self.regrade(tx, again)

    def rescore(self, tx, run):
        score, labels = Score(self.rng.randrange(99)), Labels(profile="dev")
        tx.scores.record(run.submission_id, score, mode="benchmarks", labels=labels)

    def open_audit(self, tx, run):
        tx.audits.open(run.submission_id, run.id, retrain=False)

    def verify(self, tx, run):
        verify(tx, run)

    def take_sealed_text(self, tx, run):
        take_sealed_text(tx, run, [self.rng.random(), self.rng.random()])

    def retire(self, tx, run):
        tx.sealed.put_to_use(tx.sealed.add_text(self.rng.randbytes(32).hex(), 2))

    def drop_score(self, tx, run):
        tx.submissions.update(run.submission_id, score_id=None)

    def report(self, tx, run):
        if run.submission_id in self.reported:
            tx.connection.execute(
                schema.zone_b_reports.delete().filter_by(submission_id=run.submission_id)
            )
        else:
            add_claims(tx, run.submission_id)
        self.reported ^= {run.submission_id}

    def emit(self, tx, run):
        number, score = self.rng.randrange(8), Score(self.rng.randrange(99))
        tx.epochs.add(self.metagraph.model_copy(update={"epoch": number}))
        leaf = Leaf(self.rng.choice([ALICE, BOB]), number, score, self.rng.randbytes(64))
        tx.epochs.revise(tx.epochs.find(number), [leaf])
        if score_id := tx.scores.latest_id(run.submission_id):
            tx.scores.assign([score_id], number)

    def deliver(self, tx, run):
        tx.connection.execute(
            schema.epochs.update().values(delivered_revision=schema.epochs.c.revision)
        )

    def switch(self, tx, run):
        tx.epochs.take_out_all()

    def reveal(self, tx, run):
        old = tx.rounds.current().number
        tx.rounds.add(Round(number=old + 1, first_epoch=old, last_epoch=old, seed=bytes(32)))
        tx.rounds.reveal(old)
        self.secret.clear()

    def make(self, kind):
        if kind == "submit":
            return self.submit()
        with self.platform.store.write() as tx:
            return getattr(self, kind)(tx, self.rng.choice(self.runs))


KINDS = [name for name in vars(Changes) if not name.startswith("_") and name != "make"]


def check_random_changes(platform, tmp_path, caplog, seed, rounds, step):
    changes = Changes(platform, seed)
    for kind in ("submit", "submit", "submit", "rescore", "emit", "report", "take_sealed_text") * 2:
        changes.make(kind)
    publish(platform)
    caplog.set_level("INFO", "prism_services.reporting.lake")
    kinds = changes.rng.sample(KINDS * rounds, len(KINDS) * rounds)
    for at in range(0, len(kinds), step):
        for kind in kinds[at : at + step]:
            changes.make(kind)
        caplog.clear()
        if watermark(platform.store) != published_watermark(platform):  # as the sensor does
            publish(platform)
        assert "written whole" not in caplog.text
        assert contents(platform.lake) == from_nothing(platform, tmp_path / f"{at}"), kinds[at]
        shown = platform.lake.query("FROM run_items")["submission_id"].to_pylist()
        assert sorted(shown) == sorted({r.submission_id for r in changes.runs} - changes.secret)


def test_changes_of_every_kind_give_what_a_first_publication_gives(
    make_platform, database_url, tmp_path, caplog
):
    platform = make_platform(BASE_DATABASE_URL=database_url)
    check_random_changes(platform, tmp_path, caplog, seed=0, rounds=1, step=5)


@pytest.mark.long
@pytest.mark.parametrize("seed", [1, 2])
def test_so_does_each_change_alone(make_platform, database_url, tmp_path, caplog, seed):
    platform = make_platform(BASE_DATABASE_URL=database_url)
    check_random_changes(platform, tmp_path, caplog, seed, rounds=2, step=1)


def test_the_triggers_watch_every_column_that_a_view_shows(platform):
    assert {*COPIED, ITEMS} == VIEWS.keys()
    with platform.store.read() as tx:
        triggers = dict(tx.connection.execute(sa.text("SELECT name, sql FROM sqlite_master")).all())
    for view, source in exports.SOURCES.items():
        for table in (*source.tables, *source.renewed_by):
            for name in VIEWS[view].columns.keys() & table.c.keys():
                assert f'NEW."{name}"' in triggers[f"{table.name}_note_update"]


def test_one_change_rewrites_one_file_a_view_and_a_poll_none(platform):
    observe_chain(platform, platform.chain)
    runs = [add_run(platform, f"{n:064}") for n in range(7)]
    publish(platform)
    before = {path: parquet.version(path) for path in platform.lake.root.rglob("*.parquet")}
    with platform.store.write() as tx:
        tx.connection.execute(schema.runs.update().values(heartbeat_ms=5, log_lines=9))
    assert watermark(platform.store) == published_watermark(platform)
    with platform.store.write() as tx:
        tx.runs.update(runs[3].id, cost_usd=1.0)
    publish(platform)
    rewritten = [path.parts[-3] for path in before if parquet.version(path) != before[path]]
    assert sorted(rewritten) == ["claims", "learning_curves", "run_metrics", "runs"]
    with platform.store.read() as tx:
        assert len(tx.connection.execute(schema.changes.select()).all()) == 1


def test_a_store_with_another_history_is_published_whole(platform):
    add_scored(platform.store, ALICE, Score(1))
    publish(platform)
    with platform.store.write() as tx:  # as if an older copy had been put back, and had caught up
        tx.connection.execute(schema.scores.update().values(score=2))
        tx.connection.execute(schema.changes.update().values(stamp=0, source="other"))
    publish(platform)
    assert platform.lake.query("SELECT score FROM scores").to_pylist() == [{"score": 2}]


def rot(path):
    """Damages the rows of a file, and leaves its footer, size and time."""
    was = path.stat()
    with path.open("r+b") as file:
        file.write(b"PAR1" + b"\xff" * 200)
    os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))


@pytest.mark.parametrize("damage", [rot, os.unlink])
def test_a_rotten_or_lost_file_is_named_and_written_again(platform, caplog, damage):
    ids = sorted(add_scored(platform.store, ALICE, Score(n)) for n in range(4))
    publish(platform)
    damage(path := platform.lake.folder("submissions").merged()[0])
    with platform.store.write() as tx:
        tx.submissions.update(ids[0], bpb=1.0)
    publish(platform)
    assert len(contents(platform.lake, ["submissions"])) == 4
    assert str(path.with_suffix("")) in caplog.text


def test_the_database_is_copied_only_if_somebody_holds_or_has_altered_the_draft(platform, tmp_path):
    database = platform.lake.database

    def published():
        with platform.store.write() as tx:
            add_row(tx)
        count = publish(platform)["submissions"]
        assert len(contents(platform.lake, ["submissions"])) == count
        return database.stat().st_ino

    first, second = published(), published()
    assert (published(), published()) == (first, second)
    content = database.read_bytes()
    with database.open("rb") as being_copied:
        published()
        os.link(database, tmp_path / "linked")
        linked = database.read_bytes()
        published(), published()
        assert being_copied.read() == content and (tmp_path / "linked").read_bytes() == linked
    with duckdb.connect(database) as db:
        db.execute("DROP VIEW submissions")
    published(), published()
    shutil.move(database, tmp_path / "moved")
    published()


def test_a_publication_waits_for_the_one_under_way(platform):
    second = threading.Thread(target=publish, args=[platform])
    with platform.home.lock("lake"):
        second.start()
        second.join(0.5)
        assert second.is_alive() and not platform.lake.root.exists()
    second.join()
    assert platform.lake.database.exists()


def test_the_released_lake_shows_each_row_once_while_it_is_taken_over(tmp_path, monkeypatch):
    sample, write = samples.samples()[0], parquet.Folder.write
    platform, expected = restored(sample, tmp_path), samples.facts(sample)["views"]
    sql = "SELECT " + ", ".join(f"(SELECT count(*) FROM {view}) AS {view}" for view in expected)

    def write_and_look(*arguments):
        write(*arguments)
        assert platform.lake.query(sql).to_pylist() == [expected]

    monkeypatch.setattr(parquet.Folder, "write", write_and_look)
    with closing(platform.store):
        counts = publish(platform)
    assert counts.items() >= expected.items() and counts.keys() == VIEWS.keys()
    assert counts["claims"] == 1 and contents(platform.lake, ["learning_curves"])
    assert not list(platform.lake.root.rglob("all.parquet"))


def test_a_new_view_is_published_though_the_store_has_not_changed(platform, monkeypatch):
    observe_chain(platform, platform.chain)
    run = add_run(platform, ALICE)
    with platform.store.write() as tx:
        verify(tx, run)
    with monkeypatch.context() as earlier:
        earlier.delitem(exports.SOURCES, "claims")
        assert publish(platform)["claims"] == 0
    assert watermark(platform.store) != published_watermark(platform)
    assert publish(platform)["claims"] == 1
