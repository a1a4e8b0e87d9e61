"""Which checkpoints are pruned, and what their readers say afterwards."""

import hashlib
import json
import shutil
from datetime import UTC, datetime

import pytest
from typer.testing import CliRunner

from prism_cli.commands import deployment
from prism_core.errors import PrismError
from prism_resources import checkpoints
from prism_resources.clock import now_ms
from prism_resources.store.schema import epochs
from prism_services.audit.queue import claims_to_verify, show_waits
from prism_services.audit.sealed_loss import advance_sealed_exam
from prism_services.audit.verification import audit_now
from prism_services.foundations.rounds import observe_chain
from prism_services.operations import retention
from prism_services.operations.retention import prune_checkpoints
from prism_services.runs.checkpoints import staged_checkpoint, unpack
from tests.api.client import ADMIN, Client, refusal
from tests.api.conftest import admin_tokens  # noqa: F401
from tests.prism_services.operations.parked import CHEAT, SHARD, add_parked, has_weights
from tests.support import pipeline
from tests.support.checkpoints import tar_of
from tests.support.rows import ALICE, BOB, CAROL

pytestmark = pytest.mark.slow
GONE = "d4" * 32


def pruned(platform, **options):
    return [each.run_id for each in prune_checkpoints(platform, **options)]


def turn_epoch(platform):
    platform.chain.advance()
    observe_chain(platform, platform.chain)


def age_epochs(platform):
    with platform.store.write() as tx:
        tx.connection.execute(epochs.update().values(observed_at_ms=now_ms() - 31 * 86_400_000))


def test_only_old_checkpoints_that_cannot_be_paid_are_pruned(make_platform, database_url):
    platform = make_platform(database_url=database_url)
    for hotkey in (ALICE, BOB, CAROL):
        platform.chain.register(hotkey)
    kept = {
        "the winner": add_parked(platform, ALICE),
        "far behind, but paid if the others leave": add_parked(platform, BOB, loss=3.0, score=1),
        "0 until a rescoring": add_parked(platform, CAROL, score=0),
        "a recent claim": add_parked(platform, BOB, payer="miner", loss=2.0, days=29),
        "a claim next to be verified": add_parked(platform, BOB, payer="miner", loss=0.5),
        "under audit": (audited := add_parked(platform, GONE, payer="miner")),
        "once published": (published := add_parked(platform, GONE)),
        "its pod is not released": add_parked(platform, GONE, payer="miner", released_at_ms=None),
    }
    earlier = add_parked(platform, GONE, payer="miner", terms_id=None)
    due = [
        add_parked(platform, CAROL, payer="miner", loss=2.0),
        add_parked(platform, CAROL, score=0, verdict=CHEAT),
        add_parked(platform, CAROL, score=0, state="failed"),
        add_parked(platform, GONE),
    ]
    turn_epoch(platform)
    show_waits(platform)
    with platform.store.write() as tx:
        tx.audits.open(audited.submission_id, audited.id, retrain=False)
        tx.publications.record(published.submission_id, "hub", 500, {})
        for run in (*kept.values(), *due):
            if run.payer == "operator":
                tx.submissions.update(run.submission_id, waiting_for=None)
    listed = prune_checkpoints(platform, dry_run=True)
    assert [each.run_id for each in listed] == [run.id for run in due]
    assert all(has_weights(platform, run) for run in due)
    assert prune_checkpoints(platform) == listed and pruned(platform) == []
    assert not any(has_weights(platform, run) for run in due)
    assert pruned(platform, earlier_releases=True) == [earlier.id]
    assert [why for why, run in kept.items() if not has_weights(platform, run)] == []
    assert {path.name for path in listed[0].path.iterdir()} == {
        "checkpoint.index.json",
        "PRUNED.json",
    }


def test_a_hotkey_that_left_loses_only_what_was_never_paid_and_is_trained_again(platform):
    platform.chain.register(ALICE)
    platform.chain.register(BOB)
    paid, unpaid = add_parked(platform, ALICE), add_parked(platform, BOB, loss=2.0)
    assert list(pipeline.next_pay(platform)) == [ALICE]
    platform.chain.deregister(ALICE)
    platform.chain.deregister(BOB)
    turn_epoch(platform)
    assert pruned(platform) == []  # they left just now
    age_epochs(platform)
    assert pruned(platform, earlier_releases=True) == [unpaid.id] and has_weights(platform, paid)
    platform.chain.register(BOB)
    assert pipeline.next_pay(platform) == {}
    with platform.store.read() as tx:
        assert [row.id for row in claims_to_verify(platform.settings, tx)] == [unpaid.submission_id]


def test_what_was_paid_on_a_former_network_is_kept(platform):
    platform.chain.register(ALICE)
    add_parked(platform, ALICE)
    assert list(pipeline.next_pay(platform)) == [ALICE]
    with platform.store.write() as tx:
        former = json.dumps(tx.epochs.take_out_all(), default=bytes.hex)
    (path := platform.home.former_epochs(1)).parent.mkdir()
    path.write_text(former)
    platform.chain.deregister(ALICE)
    turn_epoch(platform)
    assert pruned(platform) == []
    path.unlink()
    assert len(pruned(platform)) == 1


def test_an_audit_that_opens_during_a_pruning_keeps_its_checkpoint(platform, monkeypatch):
    run, due = add_parked(platform, GONE, payer="miner"), retention._due

    def then_audited(*arguments):
        found = due(*arguments)
        with platform.store.write() as tx:
            tx.audits.open(run.submission_id, run.id, retrain=False)
        return found

    monkeypatch.setattr(retention, "_due", then_audited)
    assert pruned(platform) == [] and has_weights(platform, run)


def test_readers_say_when_it_was_pruned_and_an_upload_brings_it_back(
    make_platform,
    admin_tokens,  # noqa: F811
    tmp_path,
):
    platform = make_platform(admin_tokens_file=admin_tokens)
    run = add_parked(platform, GONE, payer="miner")
    id, folder, client = (
        run.submission_id,
        platform.home.run_files(run).checkpoint,
        Client(platform),
    )
    whole = shutil.copytree(folder, tmp_path / "whole")
    assert pruned(platform) == [run.id]
    when = f"pruned on {datetime.now(UTC):%Y-%m-%d}"
    prompt = {"prompt": "The sea", "model": id}
    for answer in (
        client.get(f"/v1/admin/artifacts/{id}", headers=ADMIN),
        client.post("/v1/admin/playground/complete", json=prompt, headers=ADMIN),
    ):
        assert refusal(answer) == (410, "pruned") and when in answer.text
    with pytest.raises(PrismError, match=when), staged_checkpoint(platform, id):
        pass
    with pytest.raises(PrismError, match=f"{when}.*--retrain"):
        audit_now(platform, platform.audit_compute, id, retrain=False)

    parked = checkpoints.ParkedCheckpoint(
        id, folder, platform.home.run_files(run).receipts, run.checkpoint_sha256
    )
    with parked.receive("admin_upload", max_params=100) as staging:
        unpack([body := tar_of(whole)], staging, sha256=hashlib.sha256(body).hexdigest())
    assert client.get(f"/v1/admin/artifacts/{id}", headers=ADMIN).status_code == 200
    assert pruned(platform) == []  # its period starts again


def test_a_sealed_exam_without_weights_makes_a_claim_at_once(platform):
    run = add_parked(platform, ALICE)
    checkpoints.prune(platform.home.run_files(run).checkpoint)
    while not (
        exam := advance_sealed_exam(platform, platform.audit_compute, run.submission_id)
    ).fault:
        pass
    row = pipeline.row(platform, run.submission_id)
    assert "pruned on" in exam.fault.error and not exam.fault.is_own
    assert not row.is_verified and row.outcome.value > 0


def test_the_command_lists_and_then_finishes_a_pruning_that_was_cut_short(platform, monkeypatch):
    run = add_parked(platform, GONE, payer="miner", terms_id=None)
    folder = platform.home.run_files(run).checkpoint
    (folder / "PRUNED.json").write_text('{"pruned_at": "2026-01-02T03:04:05Z"}')
    (folder / "tokenizer.json").unlink()
    monkeypatch.setattr("prism_resources.settings.load_settings", lambda: platform.settings)

    def prune(*flags):
        return CliRunner().invoke(deployment.app, ["prune", *flags]).stdout

    assert "Pruned 0" in prune() and "Would prune 1" in prune("--earlier-releases", "--dry-run")
    assert (folder / SHARD).exists()
    assert json.loads(prune("--earlier-releases", "--json"))["pruned"][0]["path"] == str(folder)
    assert not (folder / SHARD).exists() and checkpoints.pruned_at(folder).day == 2
