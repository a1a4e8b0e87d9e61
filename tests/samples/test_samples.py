"""What an earlier PRISM stored is still read, whole."""

import json
import re
import shutil
import tarfile
from contextlib import closing
from types import SimpleNamespace

import duckdb
import pytest
import sqlalchemy as sa
from typer.testing import CliRunner

from eval_packs.grading.marking import inference_traces
from eval_packs.grading.run_metrics import RunMetrics
from harness.protocol.exam import Exam
from prism_cli.commands import results
from prism_core.errors import PrismError
from prism_core.outcome import Score
from prism_core.payer import LiumPayer
from prism_resources import vault
from prism_resources.compute.lium.ledger import Ledger
from prism_resources.compute.verda.ledger import PodFiles
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from prism_resources.store.schema import metadata
from prism_services.evidence.epoch import verify_epoch
from prism_services.evidence.export import CLAIMS, EVIDENCE
from prism_services.evidence.folder import verify_folder
from prism_services.evidence.verify import verify_submission
from prism_services.foundations.packs import kept_pack
from prism_services.foundations.terms import require_same_terms
from prism_services.operations.backup import restore
from prism_services.publishing.model_card import find_reference
from prism_services.runs.checkpoints import verify_parked
from prism_services.runs.results import EXAM, Harvest, standing_evidence
from tests import samples as stored
from tests.api.client import Client
from tests.conftest import QUICK
from tests.prism_services.evidence.conftest import fetcher
from tests.support import pipeline
from tests.support.rows import ALICE, BOB, add_row

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("samples")]


def restored(sample, folder, **settings):
    (folder / "backup.tar").write_bytes(stored.backup_tar(sample))
    platform = Platform(Settings(home=folder / "home", dev_epoch_seconds=1e10, **settings))
    assert restore(platform, folder / "backup.tar") == []
    return platform


@pytest.fixture(scope="module", params=stored.samples(), ids=lambda sample: sample.name)
def old(request, tmp_path_factory):
    facts = stored.facts(request.param)
    platform = restored(request.param, tmp_path_factory.mktemp("sample"))
    id = facts["submission_id"]
    with closing(platform.store):
        run = pipeline.latest_run(platform, id)
        yield SimpleNamespace(sample=request.param, platform=platform, id=id, run=run, **facts)


def test_every_version_that_is_written_has_a_sample():
    assert stored.unsampled() == {}, "run `python -m tests.samples`, and commit its folder"


def test_a_version_that_moves_is_noticed(monkeypatch):
    monkeypatch.setattr(vault, "FORMAT", b"\xff")
    assert stored.unsampled() == {"vault seal": 255}


def test_the_stored_database_is_at_the_revision_that_its_sample_names(old, tmp_path):
    with tarfile.open(old.platform.home.root.with_name("backup.tar")) as archive:
        (tmp_path / "store.sqlite").write_bytes(archive.extractfile("store.sqlite").read())
    engine = sa.create_engine(f"sqlite:///{tmp_path}/store.sqlite", poolclass=sa.NullPool)
    with engine.connect() as db:
        assert db.scalar(sa.text("SELECT * FROM alembic_version")) == old.versions["database"]


def test_the_rows_read_back_and_more_can_be_added(old, database_url, tmp_path):
    platform = restored(old.sample, tmp_path, database_url=database_url)
    with closing(platform.store), platform.store.write() as tx:
        tables = {name: metadata.tables[name].select() for name in old.rows}
        assert {name: len(tx.connection.execute(q).all()) for name, q in tables.items()} == old.rows
        row = tx.submissions.get(old.id)
        assert (row.outcome, row.labels.audited) == (Score(old.score), True)
        assert tx.submissions.bundle(old.id).submission_id == old.id
        assert tx.submissions.events(old.id)[-1].stage is row.status
        assert tx.runs.latest(old.id) == old.run and tx.runs.verdict(old.id, old.run.id).is_clean
        assert tx.runs.metrics_json(old.run.id)["bpb"] == row.bpb
        assert [audit.state for audit in tx.audits.of(old.id)] == ["passed"]
        assert tx.rounds.get(old.run.round).is_revealed
        assert tx.slots.get(ALICE).submission_id == old.id
        assert len(tx.zone_b.reports(old.id)[0].payload.metrics) == old.rows["zone_b_values"]
        leaves = tx.epochs.leaves(tx.epochs.newest_with_leaves().number)
        assert {leaf.hotkey: leaf.outcome for leaf in leaves}[ALICE] == Score(old.score)
        assert tx.submissions.events(add_row(tx, BOB))


def test_the_evidence_of_pod_and_audit_verifies_and_regrades_to_the_score(old):
    verified = verify_submission(old.platform, old.id)
    assert verified.score == old.score and re.search("its (audit|verification)", verified.summary)
    assert verify_folder(old.platform.home.run_files(old.run).evidence).replay_digest


def test_a_stored_epoch_record_replays(old):
    fetch = fetcher(Client(old.platform))
    if "epoch record" in old.versions:
        assert verify_epoch(fetch, None, keys=[old.signer]).paid == {ALICE: old.score}
    else:
        with pytest.raises(PrismError, match="record"):
            verify_epoch(fetch, None, keys=[old.signer])


def test_a_released_homes_score_is_a_claim_until_it_is_verified_in_its_turn(tmp_path, dev_corpus):
    sample = stored.samples()[0]
    platform, id = (
        restored(sample, tmp_path, **QUICK, dataset_path=dev_corpus),
        stored.facts(sample)["submission_id"],
    )
    require_same_terms(platform)
    claim = pipeline.row(platform, id)
    assert claim.bits_per_byte == pipeline.metrics(platform, id)["bits_per_byte"]
    assert not claim.is_verified and pipeline.next_pay(platform) == {}
    pipeline.tend_audit_compute(platform)
    row = pipeline.row(platform, id)
    assert row.is_verified and pipeline.next_pay(platform) == {ALICE: row.outcome}
    platform.store.close()


def test_the_typed_records_give_back_the_json_that_was_stored(old):
    with old.platform.store.read() as tx:
        typed, stored_json = tx.runs.metrics(old.run.id), tx.runs.metrics_json(old.run.id)
        [audit] = tx.audits.of(old.id)
        result = tx.connection.scalar(sa.select(metadata.tables["audits"].c.result))
    assert json.dumps(typed.to_json(), sort_keys=True) == json.dumps(stored_json, sort_keys=True)
    assert audit.result.model_dump(mode="json") == result
    assert old.run.order.model_dump()["probes"] == json.loads(old.run.order_json)["probes"]


def test_the_export_verifies_alone(old, tmp_path):
    shutil.copytree(graded_from(old), tmp_path / EVIDENCE)
    shutil.copyfile(old.sample / stored.CLAIMS, tmp_path / CLAIMS)
    assert verify_folder(tmp_path).score == old.score


def graded_from(old):
    return standing_evidence(
        old.platform.home, old.run, RunMetrics(**pipeline.metrics(old.platform, old.id))
    )


def test_the_pack_and_the_checkpoint_have_their_hashes(old):
    assert kept_pack(old.platform.home, old.run.pack_digest).digest == old.run.pack_digest
    assert verify_parked(old.platform.home, old.run).sha256 == old.run.checkpoint_sha256


def test_the_traces_hold_the_items_that_the_evidence_gives(old):
    folder = graded_from(old)
    harvest = Harvest.read(folder)
    made = inference_traces(Exam.read(folder / EXAM), harvest.key, harvest.responses)
    kept = json.loads(old.platform.home.run_files(old.run).traces.read_bytes())
    assert kept["items"] == made["items"] != []


def test_the_seal_opens_with_the_samples_key(old):
    assert old.platform.vault.get(old.id) == LiumPayer(api_key=stored.API_KEY)


def test_the_ledgers_name_their_rentals(old):
    entry = Ledger(old.platform.home.root / "remote/lium").read(stored.POD)
    ledger = PodFiles(old.platform.home.root / "remote/verda", stored.POD).rented()
    assert entry.rental == ledger.rental and entry.rental.usd_per_hour == 5.5
    assert (entry.request.idempotency_key, ledger.jobs["train"].posted_at_ms) == ("k", 2)


def test_the_reference_has_the_pods_marks(old):
    reference = find_reference(old.platform.home, stored.MODEL, old.run.pack_digest)
    means = [reference.over(metric, rows) for metric, rows in reference.rows.items()]
    assert len(means) >= 8 and all(0 <= mean <= 1 for mean in means)


def test_the_chain_keeps_its_participants(old):
    assert old.platform.signing_key.hotkey == old.signer
    assert old.platform.chain.metagraph().uids == {old.signer: 0, ALICE: 1}


def test_the_lake_is_read_by_prism_sql_and_by_duckdb(old):
    counts = ", ".join(f"(SELECT count(*) FROM {view}) AS {view}" for view in old.views)
    query = f"SELECT {counts}, score FROM submissions"
    expected = {**old.views, "score": old.score}
    home = {"PRISM_HOME": str(old.platform.home.root)}
    assert json.loads(
        CliRunner().invoke(results.app, ["sql", query, "--json"], env=home).stdout
    ) == [expected]
    with duckdb.connect(old.platform.lake.database, read_only=True) as db:
        assert db.execute(query).fetchall() == [tuple(expected.values())]
