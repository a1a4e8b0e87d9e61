"""Audits of real runs. One is trained and examined; each test harvests a copy of its pod."""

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
from eval_packs.grading.run_metrics import RunMetrics
from eval_packs.pack.tasks import tasks_in
from harness.protocol.exam import Responses
from harness.protocol.report import Failure
from prism_assets.defs import audits
from prism_assets.resources import resources_of
from prism_cli.commands import results
from prism_core.errors import OperatorFault, PrismError
from prism_core.lifecycle import SlotState
from prism_core.outcome import SCORE_MAX, Score
from prism_resources.compute import PodState
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from prism_services.audit import playground
from prism_services.audit.queue import audit_compute_is_free
from prism_services.audit.verification import advance_audit, audit_now, due_audit
from prism_services.emission.leaves import compose_leaves, deliver_leaves
from prism_services.evidence.export import export, verify_folder
from prism_services.evidence.verify import verify_submission
from prism_services.foundations.packs import current_pack
from prism_services.foundations.rounds import observe_chain
from prism_services.grading.grade import grade_run
from prism_services.runs.reconcile import audit_pods_in_use
from prism_services.runs.results import standing_evidence
from prism_services.scoring.rescore import plan_rescoring
from tests import independent_verifier
from tests.api.client import refusal
from tests.conftest import QUICK
from tests.prism_services.audit.test_champion_rerun import FailingPods, SilentBox, later
from tests.support import pipeline
from tests.support.rows import ALICE, BOB, add_scored
from tests.support.toys import toy

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("audit")]
AUDITED = {"audit_compute": "local", "round_epochs": 1, "eval_groups": "g1,g2"}

# Causal, and honest about its numbers: it knows each right continuation, a token at a time.
TABLE = """
class Crib(Bigram):
    def forward(self, ids):
        logits = super().forward(ids)
        bonus = torch.zeros(*ids.shape, logits.shape[-1])
        for row, tokens in enumerate(ids.tolist()):
            node = self.table
            for at, token in enumerate(tokens):
                if (node := node.get(token)) is None:
                    break
                bonus[row, at, list(node)] = 30.0
        return logits + bonus

def build_model(ctx):
    model = Crib(ctx["vocab_size"])
    model.table = {}
    for text in ANSWERED:
        node = model.table
        for token in ctx["tokenizer"].encode(text):
            node = node.setdefault(token, {})
    return model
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
    id = pipeline.submit(platform, toy(), ALICE)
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


def paid(platform):
    """Turns the epoch, and with it the round."""
    platform.chain.advance()
    number = observe_chain(platform, platform.chain).epoch
    leaves = compose_leaves(platform, number)
    deliver_leaves(platform, platform.gateway, number)
    return {leaf.hotkey: leaf.outcome for leaf in leaves if getattr(leaf.outcome, "value", 0)}


def read(platform, query):
    with platform.store.read() as tx:
        return query(tx)


def drive_audits(platform, step=None):
    step = step or (lambda platform, id: advance_audit(platform, platform.audit_compute, id))
    while (due := due_audit(platform, platform.audit_compute)) or read(platform, audit_pods_in_use):
        assert set(platform.audit_compute.pods()) <= read(platform, audit_pods_in_use)
        if due:
            step(platform, due[0])
        time.sleep(0.1)


def run_command(platform, monkeypatch, *arguments):
    monkeypatch.setattr("prism_resources.settings.load_settings", lambda: platform.settings)
    result = CliRunner().invoke(results.app, ["audit", *arguments, "--json"])
    return result.exit_code, json.loads(result.stdout)


def test_an_honest_run_waits_then_passes_is_paid_and_verifies(harvested, tmp_path, monkeypatch):
    platform, id = harvested()
    claimed = pipeline.row(platform, id)
    assert "audit" in claimed.waiting_for and not claimed.labels.audited
    assert paid(platform) == {}
    assert not read(platform, lambda tx: tx.rounds.get(1).is_revealed)

    shown = []

    def materialise(platform, id):
        with dg.instance_for_test() as instance:
            instance.add_dynamic_partitions(audits.audit.partitions_def.name, [id])
            done = dg.materialize(
                [audits.audit],
                instance=instance,
                partition_key=id,
                resources=resources_of(platform),
            )
            shown.extend(done.asset_materializations_for_node("audit"))

    drive_audits(platform, materialise)
    assert [each.metadata["passed"].value for each in shown] == [True]
    row = pipeline.row(platform, id)
    assert (row.outcome, row.labels.audited, row.waiting_for) == (claimed.outcome, True, None)
    assert paid(platform) == {ALICE: row.outcome}
    assert platform.audit_compute.pods() == []

    stored = pipeline.metrics(platform, id)
    assert grade_run(platform, id).to_json() == stored
    assert plan_rescoring(platform).changes == {}
    assert "its audit" in verify_submission(platform, id).summary
    export(platform, id, tmp_path / "export")
    assert verify_folder(tmp_path / "export").manifest_sha256 == stored["manifest_sha256"]
    assert independent_verifier.verify(tmp_path / "export")["score"] == row.outcome.value
    code, document = run_command(platform, monkeypatch, id)
    assert (code, document["passed"], document["audit_id"]) == (0, True, 1)

    log = platform.home.run_files(pipeline.latest_run(platform, id)).evidence / "train.log"
    log.chmod(0o644)
    log.write_text("rewritten")
    with pytest.raises(OperatorFault, match=r"train\.log has changed"):
        verify_submission(platform, id)


@pytest.mark.parametrize("edits", [10_000, 20], ids=["perfect", "twenty"])
def test_edited_results_are_never_crowned(harvested, monkeypatch, edits):
    platform, id = harvested(edits)
    assert (pipeline.row(platform, id).outcome == Score(SCORE_MAX)) == (edits > 20)
    champion = pipeline.row(platform, add_scored(platform.store, BOB, Score(7)))
    with platform.store.write() as tx:
        labels = champion.labels.model_copy(update={"audited": True})
        tx.scores.record(champion.id, Score(7), mode="benchmarks", labels=labels)
    assert paid(platform) == {BOB: Score(7)}

    code, document = run_command(platform, monkeypatch, id)
    assert (code, document["score"]) == (1, 0)
    assert [each["code"] for each in document["findings"]] == ["results_not_reproduced"]
    assert document["pod_gap"]["flips"]["gained"] >= 20
    assert paid(platform) == {BOB: Score(7)}
    assert pipeline.slot(platform, id).state is SlotState.REJECTED
    assert verify_submission(platform, id).score == 0
    grade_run(platform, id)
    assert plan_rescoring(platform).changes == {}


def test_an_edit_too_small_to_convict_still_does_not_count(harvested):
    platform, id = harvested(5)
    audit = audit_now(platform, platform.audit_compute, id, retrain=False)
    row, run = pipeline.row(platform, id), pipeline.latest_run(platform, id)
    five_items = 5 * SCORE_MAX / (8 * 16)
    assert audit.outcome.score_before - row.outcome.value == pytest.approx(five_items, abs=1)
    assert paid(platform) == {ALICE: row.outcome}
    grade_run(platform, id)
    assert plan_rescoring(platform).changes == {}
    assert verify_submission(platform, id).score == row.outcome.value
    folder = standing_evidence(platform.home, run, RunMetrics(**pipeline.metrics(platform, id)))
    assert (
        verify_folder(folder).replay_digest
        != verify_folder(platform.home.run_files(run).evidence).replay_digest
    )


def test_a_model_that_answers_from_a_table_in_its_code_fails(make_platform):
    platform = make_platform(audit_compute="local")
    pack = current_pack(platform)
    items = [item for task in tasks_in(["g2"]) for item in pack.items(task)]
    answered = ["".join(i.pairs[i.gold] if i.kind == "choice" else i.reference) for i in items]
    row = pipeline.run(platform, toy(f"ANSWERED = {answered!r}\n{TABLE}"))
    assert row.outcome.value > 0.8 * SCORE_MAX
    drive_audits(platform)
    row = pipeline.row(platform, row.id)
    assert row.outcome == Score(0) and row.error_detail.startswith("answers_without_training")
    assert paid(platform) == {}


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
    assert not read(platform, lambda tx: tx.rounds.get(1).is_revealed)


def test_an_audit_box_that_stops_answering_does_not_hold_the_queue_for_good(harvested, monkeypatch):
    platform, id = harvested()
    claimed, box = pipeline.row(platform, id).outcome, SilentBox(None)
    assert advance_audit(platform, box, id).state == "examining"
    assert due_audit(platform, box) is None
    later(monkeypatch, platform.settings.pod_silence_s + 1)
    assert due_audit(platform, box)[0] == id
    assert "no route to host" in advance_audit(platform, box, id).fault.error
    assert read(platform, audit_compute_is_free)
    assert pipeline.row(platform, id).outcome == claimed
    assert due_audit(platform, platform.audit_compute)[0] == id


def test_a_damaged_checkpoint_is_our_fault(harvested):
    platform, id = harvested()
    next(
        platform.home.run_files(pipeline.latest_run(platform, id)).checkpoint.glob("*.safetensors")
    ).unlink()
    assert advance_audit(platform, platform.audit_compute, id).state == "faulted"
    assert pipeline.row(platform, id).outcome.value > 0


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

    app.state.platform = make_platform(admin_tokens_file=tmp_path / "tokens")
    reply = ask(max_tokens=4, top_logprobs=3).json()
    assert (reply["model"]["submission_id"], len(reply["tokens"])) == (id, 4)
    assert reply["text"] == "".join(step["token"] for step in reply["logprobs"])
    for step in reply["logprobs"]:
        assert len(step["top"]) == 3
        assert step["logprob"] == max(each["logprob"] for each in step["top"]) < 0
    [entry] = playground.journal(platform.home, pipeline.latest_run(platform, id))
    assert (entry["prompt"], entry["text"]) == ("The ferry", reply["text"])
    assert platform.audit_compute.pods() == []

    assert advance_audit(platform, platform.audit_compute, id).state == "examining"
    assert refusal(ask()) == (503, "inference_unavailable")
