"""Audits of real claims. One is trained and examined; each test harvests a copy of its pod."""

import json
import shutil
import time

import dagster as dg
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from typer.testing import CliRunner

from api.middleware.errors import add_error_handlers
from api.routes import admin
from eval_packs import Key
from eval_packs.exam.key import ChoiceEntry
from eval_packs.grading.marking import mark
from harness.protocol.exam import Responses
from harness.protocol.report import Failure
from prism_assets.defs import audits
from prism_assets.resources import resources_of
from prism_cli.commands import results
from prism_core.errors import OperatorFault, PrismError
from prism_core.lifecycle import SlotState
from prism_core.outcome import Score
from prism_core.scoring.lattices import g2_lattice
from prism_resources import checkpoints
from prism_resources.compute import PodState
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from prism_services.audit import playground
from prism_services.audit.jobs import audit_compute_is_free
from prism_services.audit.verification import (
    Step,
    advance_audit,
    audit_now,
    due_audit,
    request_audit,
)
from prism_services.evidence.export import export
from prism_services.evidence.folder import verify_folder
from prism_services.evidence.verify import verify_submission
from prism_services.grading.grade import grade_run
from prism_services.runs.reconcile import audit_pods_in_use
from prism_services.scoring.rescore import plan_rescoring
from tests import independent_verifier
from tests.api.client import refusal
from tests.conftest import QUICK
from tests.prism_services.audit.test_champion_rerun import FailingPods, SilentBox, later
from tests.support import pipeline
from tests.support.pipeline import next_pay as paid
from tests.support.rows import ALICE, BOB, add_scored
from tests.support.toys import toy

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("audit")]
AUDITED = {"audit_compute": "local", "round_epochs": 1, "eval_groups": "g1,g2"}

# Eight steps leave a model near its first weights, which vary with the seed far more than a
# trained model does.
STEADY = """
def build_model(ctx):
    torch.manual_seed(0)
    return Bigram(ctx["vocab_size"])
"""


@pytest.fixture(scope="module")
def examined(tmp_path_factory, dev_corpus):
    """A home whose one run has ended its exam, and has not been harvested."""
    home = tmp_path_factory.mktemp("audit") / "home"
    platform = Platform(
        Settings(home=home, dataset_path=dev_corpus, dev_epoch_seconds=3600, **QUICK | AUDITED)
    )
    platform.chain.register(BOB)
    platform.chain.register(ALICE)
    id = pipeline.submit(platform, toy(STEADY), ALICE)
    with pipeline.on_miners_pods():
        pipeline.drive(platform, lambda: getattr(pipeline.latest_run(platform, id), "round", None))
    run = pipeline.latest_run(platform, id)
    while platform.compute.own.poll(run.pod_id, "exam").state == "running":
        time.sleep(0.1)
    platform.store.close()
    return home, id


@pytest.fixture
def harvested(examined, make_platform, tmp_path):
    """Scores the run, once the pod's owner has put this many wrong answers right."""
    home, id = examined
    shutil.copytree(home, tmp_path / "home")
    platform = make_platform(**AUDITED)
    pods = platform.audit_compute

    def harvest(edits=0):
        run = pipeline.latest_run(platform, id)
        key = Key.model_validate_json((platform.home.run_files(run).exam / "key.json").read_bytes())
        path = platform.home.root / "pods" / run.pod_id / "results/responses.json"
        answers, document = Responses.read(path).answers, json.loads(path.read_text())
        for entry in [each for each in key.entries if mark(each, answers).correct is False][:edits]:
            answer = document["answers"][entry.id]
            if isinstance(entry, ChoiceEntry):
                answer["logprobs"][entry.order.index(entry.gold)] = -0.01
            else:
                answer["text"] = f" {entry.word}."
        path.write_text(json.dumps(document))
        pipeline.drive(platform, lambda: pipeline.row(platform, id).status.is_final)
        return platform, id

    yield harvest
    for pod_id in pods.pods():
        pods.release(pod_id)


def read(platform, query):
    with platform.store.read() as tx:
        return query(tx)


def run_command(platform, monkeypatch, *arguments):
    monkeypatch.setattr("prism_resources.settings.load_settings", lambda: platform.settings)
    result = CliRunner().invoke(results.app, ["audit", *arguments, "--json"])
    return result.exit_code, json.loads(result.stdout)


def test_a_claim_is_trained_again_and_only_that_run_is_paid(harvested, tmp_path, monkeypatch):
    platform, id = harvested(5)  # too few edits to convict
    claimed, claim = pipeline.row(platform, id), pipeline.latest_run(platform, id)
    assert "its verification" in claimed.waiting_for and not claimed.is_verified
    assert paid(platform) == {}

    shown = []
    with dg.instance_for_test() as instance:
        instance.add_dynamic_partitions(audits.audit.partitions_def.name, [id])
        while not shown:
            assert set(platform.audit_compute.pods()) <= read(platform, audit_pods_in_use)
            assert pipeline.latest_run(platform, id) == claim
            if due_audit(platform, platform.audit_compute):
                given = {"instance": instance, "resources": resources_of(platform)}
                done = dg.materialize([audits.audit], partition_key=id, **given)
                shown += done.asset_materializations_for_node("audit")
            time.sleep(0.1)
    assert [each.metadata["passed"].value for each in shown] == [True]
    row, run = pipeline.row(platform, id), pipeline.latest_run(platform, id)
    assert row.is_verified and "sealed text" in row.waiting_for and paid(platform) == {}
    assert (run.payer, run.audit_id, run.battery.draw) == ("operator", 1, run.id)
    assert run.subject.plan.seed != claim.subject.plan.seed
    assert run.checkpoint_sha256 != claim.checkpoint_sha256

    pipeline.tend_audit_compute(platform)
    row, stored = pipeline.row(platform, id), pipeline.metrics(platform, id)
    assert (row.outcome.value, row.waiting_for) == (g2_lattice(stored), None)
    assert stored["checkpoint_sha256"] == run.checkpoint_sha256
    assert row.sealed_loss == pytest.approx(row.bits_per_byte, rel=0.1)
    assert paid(platform) == {ALICE: row.outcome}
    assert platform.audit_compute.pods() == [] == read(platform, lambda tx: tx.runs.unreleased())

    assert grade_run(platform, id).to_json() == stored
    assert plan_rescoring(platform).changes == {}
    assert "its verification" in verify_submission(platform, id).summary
    export(platform, id, tmp_path / "export")
    assert verify_folder(tmp_path / "export").manifest_sha256 == stored["manifest_sha256"]
    assert independent_verifier.verify(tmp_path / "export")["score"] == row.outcome.value
    code, document = run_command(platform, monkeypatch, id, "--retrain")
    assert (code, document["passed"], document["audit_id"]) == (0, True, 1)
    assert document["pod_gap"]["flips"]["gained"] == 5
    assert document["score_before"] == claimed.outcome.value

    log = platform.home.run_files(run).evidence / "train.log"
    log.chmod(0o644)
    log.write_text("rewritten")
    with pytest.raises(OperatorFault, match=r"train\.log has changed"):
        verify_submission(platform, id)


def test_edited_results_fail_at_the_cheap_first_step(harvested, monkeypatch):
    platform, id = harvested(20)
    add_scored(platform.store, BOB, Score(7))
    assert paid(platform) == {BOB: Score(7)}

    code, document = run_command(platform, monkeypatch, id, "--retrain")
    assert (code, document["score"], document["retrained_gap"]) == (1, 0, None)
    assert [each["code"] for each in document["findings"]] == ["results_not_reproduced"]
    assert document["pod_gap"]["flips"]["gained"] >= 20
    assert paid(platform) == {BOB: Score(7)}
    assert pipeline.slot(platform, id).state is SlotState.REJECTED
    assert verify_submission(platform, id).score == 0
    grade_run(platform, id)
    assert plan_rescoring(platform).changes == {}


def test_examining_the_checkpoint_alone_verifies_nothing(harvested):
    platform, id = harvested()
    claimed = pipeline.row(platform, id)
    assert audit_now(platform, platform.audit_compute, id, retrain=False).state == "passed"
    assert pipeline.row(platform, id).labels == claimed.labels and paid(platform) == {}
    assert due_audit(platform, platform.audit_compute)[0] == id


def test_our_faults_cost_the_miner_nothing(harvested):
    platform, id = harvested()
    claimed = pipeline.row(platform, id).outcome
    platform.audit_compute = FailingPods("jail")
    with pytest.raises(OperatorFault, match="no verdict: crashed at stage jail"):
        audit_now(platform, platform.audit_compute, id, retrain=False)
    row = pipeline.row(platform, id)
    assert row.outcome == claimed and "tried again" in row.waiting_for
    assert pipeline.slot(platform, id).state is SlotState.REGISTERED
    assert (paid(platform), platform.audit_compute.live) == ({}, set())


def test_an_audit_box_that_stops_answering_does_not_hold_the_queue_for_good(harvested, monkeypatch):
    platform, id = harvested()
    claimed, box = pipeline.row(platform, id).outcome, SilentBox(None)
    assert advance_audit(platform, box, id).state == "examining"
    assert due_audit(platform, box) is None
    later(monkeypatch, platform.settings.pod_silence_s + 1)
    assert due_audit(platform, box)[0] == id
    assert "no route to host" in advance_audit(platform, box, id).fault.error
    assert read(platform, lambda tx: audit_compute_is_free(platform.settings, tx))
    assert pipeline.row(platform, id).outcome == claimed
    assert due_audit(platform, platform.audit_compute)[0] == id


def test_a_lost_checkpoint_is_our_fault_and_holds_up_no_verification(harvested):
    platform, id = harvested()
    files = platform.home.run_files(pipeline.latest_run(platform, id))
    next(files.checkpoint.glob("*.safetensors")).unlink()
    with pytest.raises(OperatorFault, match="no verdict"):
        audit_now(platform, platform.audit_compute, id, retrain=False)
    assert pipeline.row(platform, id).outcome.value > 0
    request_audit(platform, id, retrain=True)
    audit = advance_audit(platform, platform.audit_compute, id)
    assert (audit.step, audit.state) == (Step.TRAINING, "examining")


def test_a_pruned_claim_still_verifies_and_is_trained_again_from_its_patch(harvested):
    platform, id = harvested()
    checkpoints.prune(platform.home.run_files(pipeline.latest_run(platform, id)).checkpoint)
    assert "The checkpoint was pruned on 20" in verify_submission(platform, id).summary
    audit = advance_audit(platform, platform.audit_compute, id)
    assert (audit.step, audit.state) == (Step.TRAINING, "examining")


def test_an_entry_that_cannot_be_trained_again_is_not_paid_and_keeps_its_slot(
    harvested, monkeypatch
):
    platform, id = harvested()
    shutil.rmtree(platform.home.run_files(pipeline.latest_run(platform, id)).checkpoint)
    box = platform.audit_compute = FailingPods("train")
    box.start, box.rental, box.fetch = (lambda *_: None,) * 3
    pipeline.tend_audit_compute(platform)
    assert pipeline.row(platform, id).outcome.value > 0
    later(monkeypatch, 31)
    pipeline.tend_audit_compute(platform)
    row = pipeline.row(platform, id)
    assert (row.outcome, row.error_detail.partition(":")[0]) == (Score(0), "not_verifiable")
    assert (pipeline.slot(platform, id).state, box.live) == (SlotState.OPEN, set())
    assert [run.state for run in read(platform, lambda tx: tx.runs.of(id))][1:] == ["failed"] * 2


def test_a_stored_claim_that_intake_would_now_refuse_is_not_verified(harvested, monkeypatch):
    platform, id = harvested()
    monkeypatch.setattr("prism_core.screening.code_not_data.MAX_COMPRESSED_BYTES", 100)
    pipeline.tend_audit_compute(platform)
    assert "compresses to" in pipeline.row(platform, id).error_detail and paid(platform) == {}
    assert pipeline.slot(platform, id).state is SlotState.OPEN


def test_a_model_that_ends_its_own_audit_is_not_paid_and_is_not_quoted(harvested):
    platform, id = harvested()
    platform.audit_compute = FailingPods("battery")
    failure = Failure(stage="battery", reason="crashed", message="a secret question")
    platform.audit_compute.poll = lambda *_: PodState("failed", "", failure)
    assert audit_now(platform, platform.audit_compute, id, retrain=False).state == "failed"
    assert "secret" not in str(read(platform, lambda tx: tx.audits.of(id)))
    assert (paid(platform), plan_rescoring(platform).changes) == ({}, {})
    assert verify_submission(platform, id).score == 0
    assert pipeline.slot(platform, id).state is SlotState.REGISTERED


def test_only_a_measured_score_is_audited(platform):
    with pytest.raises(PrismError, match="no measured score to audit: it is queued"):
        audit_now(platform, platform.audit_compute, pipeline.submit(platform, toy()), retrain=False)


def test_the_playground_continues_a_prompt_for_the_operator_alone(
    harvested, make_platform, tmp_path
):
    platform, id = harvested()
    (tmp_path / "tokens").write_text("sesame\n")
    app = FastAPI()
    app.include_router(admin.router)
    add_error_handlers(app)
    app.state.platform = make_platform(**AUDITED, admin_tokens_file=tmp_path / "tokens")

    def ask(token="sesame", **body):
        headers = {"Authorization": f"Bearer {token}"}
        body = {"prompt": "The ferry", **body}
        return TestClient(app).post("/v1/admin/playground/complete", json=body, headers=headers)

    assert refusal(ask("guess")) == (401, "unauthorized")
    assert refusal(ask()) == (404, "no_top_model")
    assert refusal(ask(model="../x")) == (404, "unknown_submission")
    for bad in ({"max_tokens": 513}, {"prompt": ""}, {"temperature": -1}):
        assert refusal(ask(model=id, **bad)) == (400, "invalid_request")

    reply = ask(model=id, max_tokens=4, top_logprobs=3).json()
    assert (reply["model"]["submission_id"], len(reply["tokens"])) == (id, 4)
    assert reply["text"] == "".join(step["token"] for step in reply["logprobs"])
    for step in reply["logprobs"]:
        assert len(step["top"]) == 3
        assert step["logprob"] == max(each["logprob"] for each in step["top"]) < 0
    [entry] = playground.journal(platform.home, pipeline.latest_run(platform, id))
    assert (entry["prompt"], entry["text"]) == ("The ferry", reply["text"])
    assert platform.audit_compute.pods() == []

    assert advance_audit(platform, platform.audit_compute, id).state == "examining"
    assert refusal(ask(model=id)) == (503, "inference_unavailable")
