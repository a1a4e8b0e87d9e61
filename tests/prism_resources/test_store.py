import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from prism_core.errors import OperatorFault, Refusal
from prism_core.lifecycle import IllegalTransition, Status
from prism_core.metagraph import Metagraph
from prism_core.outcome import Score
from prism_resources.store import Store
from prism_resources.store.schema import events, metadata
from prism_resources.store.slots import NONCE_MEMORY_NS, Slots
from prism_services.intake.accept import accept
from tests.conftest import ROOT
from tests.support.rows import ALICE, BOB, add_row, add_scored, spent
from tests.support.toys import toy

OPEN_ON_SIGNAL = """
import sys
from prism_resources.store import Store
print(flush=True)
sys.stdin.read()
Store(sys.argv[1]).close()
"""


@pytest.fixture
def platform(make_platform, database_url):
    return make_platform(BASE_DATABASE_URL=database_url)


@pytest.fixture
def store(platform, database_url):
    assert database_url.startswith(platform.store.dialect)
    return platform.store


def test_the_migration_builds_the_schema(store):
    with store.read() as tx:
        assert compare_metadata(MigrationContext.configure(tx.connection), metadata) == []


def test_opening_again_keeps_the_rows(store, database_url):
    submission_id = add_scored(store, ALICE, Score(7))
    with closing(Store(database_url)) as again, again.read() as tx:
        assert tx.submissions.get(submission_id).outcome == Score(7)


@pytest.mark.slow
def test_two_processes_open_a_new_store_at_once(database_url):
    command = [sys.executable, "-c", OPEN_ON_SIGNAL, database_url]
    pipes = {"cwd": ROOT, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes) as one, subprocess.Popen(command, **pipes) as two:
        for process in (one, two):
            process.stdout.readline()
        for process in (one, two):
            process.stdin.close()
    assert (one.returncode, two.returncode) == (0, 0)


def test_opening_waits_for_whoever_holds_a_new_sqlite_file(tmp_path):
    path = tmp_path / "store.sqlite"
    with ThreadPoolExecutor() as pool, closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        opening = pool.submit(Store.sqlite, path)
        time.sleep(0.2)
        other.rollback()
        opening.result().close()


def test_a_store_from_a_newer_version_is_refused(store, database_url):
    with store.write() as tx:
        tx.connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(OperatorFault, match="newer PRISM"):
        Store(database_url)


@pytest.mark.parametrize(
    "change", [events.update().values(at_ms=0), events.delete()], ids=["update", "delete"]
)
def test_events_are_append_only(store, change):
    add_scored(store, ALICE, Score(1))
    with pytest.raises(sa.exc.DBAPIError, match="append-only"), store.write() as tx:
        tx.connection.execute(change)


def test_only_a_legal_move_changes_the_row_and_its_history(store):
    with store.write() as tx:
        submission_id = add_row(tx)
        tx.submissions.move(submission_id, Status.SIMILARITY)
        with pytest.raises(IllegalTransition):
            tx.submissions.move(submission_id, Status.TERMINATED)
        stages = [event.stage for event in tx.submissions.events(submission_id)]
        assert stages == ["queued", "similarity"]
        assert tx.submissions.get(submission_id).status is Status.SIMILARITY


def test_text_from_a_crashed_run_can_always_be_stored(store):
    text = "before\0\ud800after"
    with store.write() as tx:
        submission_id = add_row(tx)
        tx.submissions.move(submission_id, Status.FAILED, {"error": text}, error_detail=text)
    with store.read() as tx:
        assert tx.submissions.get(submission_id).error_detail == "before\ufffd\ufffdafter"
        assert tx.submissions.events(submission_id)[-1].detail == {
            "error": "before\ufffd\ufffdafter"
        }


def test_row_slot_and_first_event_commit_together_or_not_at_all(platform, monkeypatch):
    claim = Slots.claim

    def claim_then_crash(*arguments):
        claim(*arguments)
        raise RuntimeError("power cut")

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="power cut"):
        patch.setattr(Slots, "claim", claim_then_crash)
        accept(platform, platform.chain, toy(), hotkey=ALICE, label=None)
    assert spent(platform.store) == {0}
    accept(platform, platform.chain, toy(), hotkey=ALICE, label=None)
    assert spent(platform.store) == {1}


def test_concurrent_submissions_from_one_hotkey_take_one_slot(platform, monkeypatch):
    get, together = Slots.get, threading.Barrier(4, timeout=60)

    def get_slowly(*arguments):
        slot = get(*arguments)
        time.sleep(0.05)  # were check and claim apart, every sender would now hold an open slot
        return slot

    def send(number):
        together.wait()
        try:
            return accept(
                platform, platform.chain, toy(f"# {number}"), hotkey=ALICE, label=None
            ).status
        except Refusal as refusal:
            return refusal.code

    platform.check()
    monkeypatch.setattr(Slots, "get", get_slowly)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(send, range(4))) == ["accepted", *["submission_gated"] * 3]
    assert spent(platform.store) == {1}


def test_a_reader_keeps_its_snapshot_and_blocks_no_writer(store):
    with store.read() as tx:
        assert tx.submissions.newest() == []
        add_scored(store, ALICE, Score(1))
        assert tx.submissions.newest() == []


def test_a_nonce_is_spent_once_by_each_hotkey(store):
    now = time.time_ns()
    with store.write() as tx:
        tries = [(ALICE, now), (BOB, now), (ALICE, now + 1), (ALICE, now)]
        assert [tx.slots.spend_nonce(*each) for each in tries] == [True, True, True, False]


def test_old_nonces_are_forgotten(store):
    old = time.time_ns() - 2 * NONCE_MEMORY_NS
    with store.write() as tx:
        tx.slots.spend_nonce(ALICE, old)
        tx.slots.spend_nonce(BOB, time.time_ns())
        assert tx.slots.spend_nonce(ALICE, old)


def test_the_outbox_gives_a_score_to_one_epoch_and_carries_only_positive_ones(store):
    positive, zero = add_scored(store, ALICE, Score(5)), add_scored(store, ALICE, Score(0))
    add_scored(store, BOB, Score(9))
    with store.write() as tx:
        tx.epochs.add(Metagraph(epoch=3, block=3, participants=[]))
        tx.scores.assign(tx.scores.unassigned({ALICE}), 3)
        assert (len(tx.scores.unassigned({ALICE})), len(tx.scores.unassigned({BOB}))) == (0, 1)
        competing = [[row.id for row in tx.scores.competing(epoch)] for epoch in (2, 3, 4)]
    assert competing == [[], [positive, zero], [positive]]


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["postgres", "postgresql+psycopg", "postgresql+asyncpg"])
def test_every_spelling_of_a_postgres_url_opens(postgres_url, scheme):
    with closing(Store(postgres_url.replace("postgresql", scheme, 1))) as store:
        assert store.dialect == "postgresql"


@pytest.mark.slow
def test_a_failed_login_is_a_fault_that_hides_the_password(postgres_url):
    with pytest.raises(OperatorFault, match="unavailable") as caught:
        Store(sa.make_url(postgres_url).set(password="mistyped"))
    assert "mistyped" not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "cause"),
    [("nonsense", "not a URL"), ("mysql:///prism", "not mysql"), ("sqlite://", "needs a file")],
)
def test_an_unusable_url_is_explained(url, cause):
    with pytest.raises(OperatorFault, match=cause):
        Store(url)


def test_a_file_that_is_no_database_is_explained(tmp_path):
    (tmp_path / "store").write_text("not a database" * 100)
    with pytest.raises(OperatorFault, match="not a database"):
        Store.sqlite(tmp_path / "store")
