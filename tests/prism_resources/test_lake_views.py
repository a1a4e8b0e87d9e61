import json
import re
import shutil
from dataclasses import replace
from functools import partial

import duckdb
import pyarrow.parquet
import pytest
from typer.testing import CliRunner

from eval_packs.groups.g6_sample_efficiency import ProbePoint
from prism_assets.defs.exports import analytics as asset
from prism_cli.commands.results import app
from prism_core.audit import AuditReport, Lead, loss_gap
from prism_core.errors import PrismError
from prism_core.lifecycle import Status
from prism_core.outcome import Score
from prism_core.review import Finding
from prism_core.rounds import Round
from prism_core.submission import Labels, Rental
from prism_resources.lake import VIEWS, frames
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from prism_resources.store import exports, schema
from prism_resources.store.audits import AttemptFault, AuditOutcome
from prism_resources.store.zone_b import StoredReport
from prism_services.emission.leaves import compose_leaves, deliver_leaves
from prism_services.foundations.rounds import observe_chain, rounds_to_reveal
from prism_services.grading import grade
from prism_services.reporting import lake as analytics
from prism_services.reporting.visibility import why_withheld
from tests.conftest import ROOT
from tests.support.rescoring import CLEAN, add_reviewed, run_metrics
from tests.support.rows import ALICE, BOB, add_scored, store_metrics

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("lake")]

MANUAL = (ROOT / "docs/analysts.md").read_text()
SECRET = "the-answer-is-otter"
ITEM = {"group": "g2", "task": "piqa", "gold": SECRET, "row": 7, "logprobs": [-1.0, -2.0]}
CLAIMS = {
    "miner.train.tokens_seen": {"kind": "scalar", "value": 900.0, "unit": "tokens"},
    "miner.train.loss": {"kind": "series", "step": [1, 2**64 - 1], "value": [3.0, None]},
    "miner.grad.norm": {"kind": "histogram", "boundaries": [0.5], "counts": [3, 2**64 - 1]},
}


def add_run(platform, hotkey, accuracy=0.5, tier="public_dev"):
    metrics = run_metrics(accuracy, 2.0) | {"tokens_seen": 1000, "eval_tier": tier}
    metrics["battery"]["metrics"]["org.g2.piqa_acc"]["clusters"] = {SECRET: 1.0}
    submission_id = add_reviewed(platform, hotkey, metrics, label="=cmd")
    with platform.store.write() as tx:
        run = tx.runs.latest(submission_id)
        # The lake reads the stored JSON, of which these few figures are enough.
        stored = schema.run_metrics.update().filter_by(run_id=run.id)
        tx.connection.execute(stored.values(metrics=metrics))
        return run


def items(run):
    marks = ({"value": n, "answered": bool(n)} for n in (0, 1))
    return [{**ITEM, **mark, "submission_id": run.submission_id} for mark in marks]


def add_claims(tx, submission_id):
    report = StoredReport(
        seq=0, schema_version="1", prev_hash=submission_id, report_hash="ab" * 32, verdict="ok",
        verdict_reasons=[], payload={"schema_version": "1", "metrics": CLAIMS}, created_at=1,
    )  # fmt: skip
    tx.zone_b.append(submission_id, report)


def verify(tx, claim, *, state="passed", findings=(), trains=True):
    """Audits a run. Unless the audit ends before it `trains`, a verification replaces the run."""
    id, report = claim.submission_id, AuditReport(pod_manifest_sha256="", findings=[*findings])
    audit = tx.audits.open(id, claim.id, retrain=True)
    if trains:
        run = tx.runs.open(id, backend="local", order="{}", launch_round=1, audit_id=audit.id)
        tx.runs.update(run.id, state="harvested")
        store_metrics(tx, run.id, run_metrics(0.4, 2.0) | measured(2.5))
        gaps = {"retrained_gap": loss_gap(2.0, 2.5), "g2_lead": Lead(accuracy=0.1, limit=0.2)}
        report = report.model_copy(update=gaps)
    score, labels = 0 if findings else 7, Labels(profile="dev", attested=True, verified=trains)
    tx.scores.record(id, Score(score), mode="benchmarks", labels=labels)
    outcome = AuditOutcome(score_before=9, score=score, review=CLEAN, report=report)
    tx.audits.update(audit.id, state, outcome)
    return tx.runs.latest(id)


def measured(loss):
    point = ProbePoint(
        step=10, tokens_seen=20, bytes_seen=80, flops_spent=1e3, spend_fraction=0.5, wall_s=4,
        probe_loss=6, probe_bits_per_byte=loss, answered=True,
    )  # fmt: skip
    return {"bits_per_byte": loss, "probe_curve": [point.model_dump()]}


def take_sealed_text(tx, run, losses):
    """Examines a run on the newest text."""
    tx.sealed.finish(tx.sealed.open(run.submission_id, run.id, tx.sealed.texts()[-1].id), losses)


def queries_under(heading):
    section = MANUAL.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```sql\n(.+?)```", section, re.DOTALL)


def rows(platform, sql):
    return [tuple(row.values()) for row in platform.lake.query(sql).to_pylist()]


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    platform = Platform(Settings(home=tmp_path_factory.mktemp("filled")))
    platform.chain.register(ALICE)
    platform.chain.advance()
    epoch = observe_chain(platform, platform.chain).epoch
    run = add_run(platform, ALICE)
    grade.save_items(platform, run.submission_id, items(run))
    rental = Rental(
        provider_pod_id="p", gpu="H100", gpu_count=1, usd_per_hour=2, image="i", rented_at_ms=5
    )
    with platform.store.write() as tx:
        tx.runs.update(run.id, rental=rental, cost_usd=3.5, released_at_ms=9)
        tx.connection.execute(schema.runs.update().filter_by(id=run.id).values(order=SECRET))
        labels = Labels(profile="dev", attested=True, verified=True)
        tx.scores.record(
            run.submission_id, Score(7), mode="benchmarks", labels=labels, sealed_loss=1.0
        )
        tx.submissions.move(run.submission_id, Status.TERMINATED)
        add_claims(tx, run.submission_id)
    compose_leaves(platform, epoch)
    yield platform, asset.op.compute_fn.decorated_fn(platform, platform.lake).metadata
    platform.store.close()


def test_the_manual_describes_every_view_and_column(filled, monkeypatch):
    assert sorted(re.findall(r"^\| `(\w+)` \| \w.+ \|$", MANUAL, re.MULTILINE)) == sorted(VIEWS)
    (listing,) = re.findall(r'prism sql "(attach .+?)"', MANUAL, re.DOTALL)
    listing = listing.replace(".prism/lake/prism.duckdb", str(filled[0].lake.database))
    monkeypatch.setenv("PRISM_HOME", str(filled[0].settings.home))
    for name, view in VIEWS.items():
        shown = CliRunner().invoke(app, ["sql", listing.replace("'leaves'", f"'{name}'"), "--json"])
        listed = {
            c["column_name"]: (c["data_type"], c["comment"]) for c in json.loads(shown.stdout)
        }
        assert listed == view.columns


def test_the_ten_queries_find_rows_in_the_lake_and_in_a_copy_of_the_database(filled, tmp_path):
    lake, queries = filled[0].lake, queries_under("Worked queries")
    assert len(queries) == 10
    with duckdb.connect() as db:
        db.execute(f"ATTACH '{shutil.copy(lake.database, tmp_path)}' AS copied; USE copied")
        for sql in queries:
            assert lake.query(sql).num_rows == len(db.sql(sql).fetchall()) > 0, sql
        described = "SELECT comment FROM duckdb_columns() WHERE table_name = 'leaves'"
        meanings = [(meaning,) for _, meaning in VIEWS["leaves"].columns.values()]
        assert db.sql(described).fetchall() == meanings


def test_the_asset_shows_row_counts_and_the_database(filled):
    platform, shown = filled
    assert shown["duckdb"].value == str(platform.lake.database)
    assert (shown["runs_rows"], shown["run_items_rows"], shown["run_metrics_rows"]) == (1, 2, 3)


def test_a_run_shows_its_backend_jail_and_cost(filled):
    found = rows(filled[0], "SELECT backend, jail, gpu, cost_usd, rented_at_ms FROM runs")
    assert found == [("local", "bubblewrap", "H100", 3.5, 5)]


def test_zone_b_is_flat_and_marked(filled):
    sql = """SELECT kind, step, bucket_low, bucket_high, value FROM zone_b_self_reported
             WHERE provenance = 'participant-reported' AND verdict_reasons = '[]' ORDER BY ALL"""
    assert rows(filled[0], sql) == [
        ("histogram", None, 0.5, None, 2.0**64),
        ("histogram", None, None, 0.5, 3),
        ("scalar", None, None, None, 900),
        ("series", 1, None, None, 3),
        ("series", None, None, None, None),
    ]


def test_no_file_holds_an_answer_a_seed_or_a_patch(filled):
    platform = filled[0]
    with platform.store.read() as tx:
        seed = tx.rounds.current().seed
    files = platform.lake.root.rglob("*.parquet")
    text = "".join(str(pyarrow.parquet.read_table(path).to_pylist()) for path in files)
    assert "piqa" in text and ALICE in text
    for secret in (SECRET, "logprobs", "'row'", seed.hex(), repr(seed), "patch 0"):
        assert secret not in text


@pytest.mark.parametrize("serves_every_round", [False, True])
def test_items_wait_while_their_private_slice_is_in_use(platform, serves_every_round):
    observe_chain(platform, platform.chain)
    saved, stray = (add_run(platform, hotkey, tier="private") for hotkey in (ALICE, BOB))
    with platform.store.write() as tx:
        number = tx.rounds.current().number
        tx.rounds.adopt_pack("d" * 64, "private", None if serves_every_round else number)
        for run in (saved, stray):
            tx.runs.update(run.id, round=number, pack_digest="d" * 64)
            tx.submissions.move(run.submission_id, Status.TERMINATED)
    grade.save_items(platform, saved.submission_id, items(saved))
    assert not list(platform.lake.root.rglob("*.parquet"))
    platform.lake.write("run_items", items(stray), part=stray.submission_id)
    assert analytics.publish(platform)["run_items"] == 0
    assert not list(platform.lake.folder("run_items").path.rglob("*.parquet"))

    mark = analytics.watermark(platform.store)
    with platform.store.write() as tx:
        tx.rounds.add(Round(number=number + 1, first_epoch=900, last_epoch=901, seed=bytes(32)))
        for finished in rounds_to_reveal(tx):
            tx.rounds.reveal(finished)
        assert bool(why_withheld(tx, tx.runs.get(saved.id))) == serves_every_round
    assert analytics.watermark(platform.store) != mark
    assert analytics.publish(platform)["run_items"] == (0 if serves_every_round else 4)


def test_a_claim_is_followed_through_its_verification(make_platform, database_url):
    platform = make_platform(BASE_DATABASE_URL=database_url)
    observe_chain(platform, platform.chain)
    runs = waiting, held, false, own = [add_run(platform, f"{n:064}") for n in range(4)]
    with platform.store.write() as tx:
        for run in runs:
            store_metrics(tx, run.id, run_metrics(0.5, 2.0) | measured(2.0))
            labels = Labels(profile="dev", verified=run is own)
            tx.scores.record(run.submission_id, Score(9), mode="benchmarks", labels=labels)
        broken = tx.audits.open(waiting.submission_id, waiting.id, retrain=True)
        tx.audits.update(broken.id, "faulted", AttemptFault(error=SECRET))
        again = verify(tx, held)
        verify(tx, false, state="failed", findings=[Finding("lied", SECRET)], trains=False)
        tx.sealed.add_text("1" * 64, 2)
        take_sealed_text(tx, again, [1.0, 2.0])
        take_sealed_text(tx, own, [1.5, 3.0])
        tx.sealed.put_to_use(tx.sealed.add_text("2" * 64, 2))
        take_sealed_text(tx, again, [2.0, 2.5])
    analytics.publish(platform)
    assert rows(platform, "SELECT * EXCLUDE (submission_id) FROM claims ORDER BY 1") == [
        (waiting.id, "open", None, 9, 2.0, None, None, None),
        (held.id, "passed", 2, 9, 2.0, again.id, 7, 2.5),
        (false.id, "failed", 3, 9, 2.0, None, None, None),
    ]
    sql = "SELECT * EXCLUDE (submission_id, started_at_ms, ended_at_ms) FROM verifications"
    assert rows(platform, f"{sql} ORDER BY 1") == [
        (1, waiting.id, True, "faulted", None, None, None, None, None, None),
        (2, held.id, True, "passed", 9, 7, pytest.approx(0.2), 0.1, 0.2, "[]"),
        (3, false.id, True, "failed", 9, 0, None, None, None, '["lied"]'),
    ]
    sql = "SELECT * EXCLUDE (submission_id) FROM learning_curves ORDER BY 1"
    assert rows(platform, sql)[1::3] == [
        (held.id, False, 10, 20, 80, 1e3, 0.5, 4, 6, 2.0, True),
        (again.id, True, 10, 20, 80, 1e3, 0.5, 4, 6, 2.5, True),
    ]
    claims, curves, pairs = (rows(platform, q) for q in queries_under("From a claim to its pay"))
    assert claims == [("=cmd", "passed", 9, 7, 2.0, 2.5, 2.25)]
    assert curves == [("=cmd", 80, 2.5)]
    assert pairs == [("1" * 64, again.submission_id, own.submission_id, -0.75, pytest.approx(0.49))]


def test_a_sealed_text_shows_only_rounded_totals_until_it_is_retired(platform):
    observe_chain(platform, platform.chain)
    run = add_run(platform, ALICE)

    def shown():
        analytics.publish(platform)
        files = platform.lake.root.glob("sealed*/**/*.parquet")
        stored = [row for path in files for row in pyarrow.parquet.read_table(path).to_pylist()]
        return sorted(value for row in stored for value in row.values() if type(value) is float)

    with platform.store.write() as tx:
        tx.sealed.add_text("1" * 64, 2)
        take_sealed_text(tx, run, [1.00001, 2.00022])
        successor = tx.sealed.add_text("2" * 64, 2)
        take_sealed_text(tx, run, [3.00001, 4.00042])
    assert shown() == [1.5001]
    with platform.store.write() as tx:
        tx.sealed.put_to_use(successor)
    assert shown() == [1.00001, 1.5001, 2.00022, 3.5002]
    assert rows(platform, "SELECT sealed_loss FROM sealed_losses WHERE in_use") == [(3.5002,)]


def test_only_new_or_regraded_metrics_are_read(platform, monkeypatch):
    observe_chain(platform, platform.chain)
    _, regraded = (add_run(platform, hotkey) for hotkey in (ALICE, BOB))
    analytics.publish(platform)
    read, real = [], exports.SOURCES["run_metrics"]
    spy = replace(real, flatten=lambda row: read.append(row["run_id"]) or real.flatten(row))
    monkeypatch.setitem(exports.SOURCES, "run_metrics", spy)
    with platform.store.write() as tx:
        store_metrics(tx, regraded.id, run_metrics(0.75, 2.0))
        tx.submissions.update(regraded.submission_id, bpb=2.0)
    analytics.publish(platform)
    assert read == [regraded.id]
    sql = "SELECT value FROM run_metrics WHERE key LIKE 'org.%' ORDER BY run_id"
    assert rows(platform, sql) == [(0.5,), (0.75,)]


def test_a_data_frame_takes_parameters_and_keeps_its_types(filled, tmp_path):
    sql = (
        "SELECT step, sum(seq) AS n FROM zone_b_self_reported WHERE kind = ? GROUP BY 1 ORDER BY 1"
    )
    frame = frames.query(sql, "series", home=filled[0].home.root)
    assert [str(kind) for kind in frame.dtypes] == ["Int64", "float64"]
    assert frame["step"].isna().tolist() == [False, True]
    with pytest.raises(PrismError, match="no lake at"):
        frames.query("FROM runs", home=tmp_path)


def test_the_command_exports_csv_and_parquet(filled, tmp_path):
    def sql(*options):
        arguments = ["SELECT label, score FROM submissions", *map(str, options)]
        return CliRunner().invoke(
            app, ["sql", *arguments], env={"PRISM_HOME": str(filled[0].home.root)}
        )

    assert sql("--csv", tmp_path / "a").stdout == ""
    assert (tmp_path / "a").read_text() == '"label","score"\n"\'=cmd",7\n'
    printed = json.loads(sql("--parquet", tmp_path / "b", "--json").stdout)
    assert printed == pyarrow.parquet.read_table(tmp_path / "b").to_pylist()
    assert printed == [{"label": "=cmd", "score": 7}]
    assert "existing folder" in str(sql("--csv", tmp_path / "no/a").exception)
    assert "not both" in str(sql("--csv", tmp_path / "a", "--parquet", tmp_path / "b").exception)


def test_publishing_copies_scores_and_leaves(make_platform, database_url):
    platform = make_platform(BASE_DATABASE_URL=database_url)
    platform.chain.register(ALICE)
    platform.chain.advance()
    epoch, marks = (
        observe_chain(platform, platform.chain).epoch,
        [analytics.watermark(platform.store)],
    )
    add_scored(platform.store, ALICE, Score(7))
    for step in (partial(compose_leaves, platform), partial(deliver_leaves, platform, None)):
        step(epoch)
        marks.append(analytics.watermark(platform.store))
    analytics.publish(platform)
    found = platform.lake.query(
        "SELECT score, profile, is_current, emitted_epoch, delivered "
        "FROM scores JOIN leaves USING (miner_hotkey, score)"
    )
    assert [tuple(row.values()) for row in found.to_pylist()] == [(7, "dev", True, epoch, True)]
    assert len(set(marks)) == 3
