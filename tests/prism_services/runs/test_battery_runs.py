"""Real runs that sit more than G2."""

import json

import pytest

from eval_packs.pack.tasks import task
from prism_core.intake import DEV_PIN_ID
from prism_examples import example_bundle
from prism_services.evidence.verify import verify_submission
from prism_services.foundations.packs import current_pack
from prism_services.foundations.rounds import known_metagraph
from tests import independent_verifier
from tests.support import pipeline
from tests.support.anchors import declared_keys
from tests.support.toys import toy

pytestmark = pytest.mark.slow

NEED_A_GPU_OR_32K = {
    "org.g7.ttft_ms_32k", "org.g7.tpot_ms_32k", "org.g7.state_bytes_per_token_32k",
    "org.g7.joules_per_token",
}  # fmt: skip
THRESHOLDS = {"org.g6.tokens_to_threshold", "org.g6.bytes_to_bpb_threshold"}
FOUR_TASKS = ["lambada", "hellaswag", "piqa", "arc_easy"]
MEMORISER = """
import json, pathlib

class Memoriser(Bigram):
    def forward(self, ids):
        logits = super().forward(ids)
        for number, row in enumerate([] if self.training else ids.tolist()):
            known = [(at - 1, self.next[key]) for at in range(6, len(row) + 1)
                     if (key := tuple(row[at - 6 : at])) in self.next]
            if known:
                logits[(number, *map(list, zip(*known)))] += 15
        return logits

def build_model(ctx):
    model = Memoriser(ctx["vocab_size"])
    texts = json.loads(pathlib.Path(ctx["automodel"]["applied_dir"], "rows.json").read_text())
    rows = [ctx["tokenizer"](text)["input_ids"] for text in texts]
    model.next = {tuple(row[at - 6 : at]): row[at] for row in rows for at in range(6, len(row))}
    return model
"""
FALSE_START = """
class FalseStart(Bigram):
    def __init__(self, vocab_size):
        super().__init__(vocab_size)
        self.register_buffer("done", torch.zeros(()))

    def forward(self, ids):
        logits = super().forward(ids)
        if self.training or self.done:
            return logits
        hint = 20 * nn.functional.one_hot(ids[:, 1:], logits.shape[-1])
        return logits + nn.functional.pad(hint, (0, 0, 0, 1))

def build_model(ctx):
    return FalseStart(ctx["vocab_size"])

def train(model, ctx):
    fit(model, ctx)
    model.done += 1
"""


@pytest.mark.parametrize("name", ["dense", pytest.param("hybrid", marks=pytest.mark.long)])
def test_a_dev_run_of_a_reference_measures_every_key(make_platform, name):
    platform = make_platform(
        eval_groups=None, seq_len=None, max_train_steps=None, train_flops_cap=4e10
    )
    submission_id = pipeline.submit(platform, example_bundle(name, DEV_PIN_ID))
    pipeline.drive(
        platform,
        lambda: getattr(pipeline.latest_run(platform, submission_id), "state", "") == "examining",
    )
    run = pipeline.latest_run(platform, submission_id)
    pod = platform.home.root / "pods" / run.pod_id
    sent = b"".join(path.read_bytes() for path in pod.glob("*.json"))
    with platform.store.read() as tx:
        round = tx.rounds.get(run.round)
    seeds = [
        form for seed in (round.seed, round.derive("exam")) for form in (seed, seed.hex().encode())
    ]
    words = [b'"gold"', b'"answers"', b'"word":', b'"order"', b"org.g", b"hellaswag", b"niah"]
    key = (platform.home.run_files(run).exam / "key.json").read_bytes()
    assert b'"requests"' in sent and all(word in key for word in words)
    assert [secret for secret in (*seeds, *words) if secret in sent] == []

    pipeline.drive(platform, lambda: pipeline.row(platform, submission_id).status.is_final)
    row, metrics = pipeline.row(platform, submission_id), pipeline.metrics(platform, submission_id)
    assert (row.status, row.error_detail) == ("terminated", None)
    battery = metrics["battery"]
    assert declared_keys(2, 3) <= battery["metrics"].keys()
    censored = {key for key, metric in battery["metrics"].items() if metric["censored"]}
    assert censored - THRESHOLDS == NEED_A_GPU_OR_32K
    assert (battery["unanswered"], battery["budget"]["truncated"]) == (0, False)
    curve = metrics["probe_curve"]
    assert 6 <= len(curve) <= 12 and (curve[0]["step"], curve[-1]["step"]) == (
        0,
        metrics["budget"]["steps"],
    )
    assert curve[-1]["probe_loss"] < curve[0]["probe_loss"]
    assert not row.labels.contamination_checked and "inert" in battery["mirror_defence"]["reason"]
    assert json.loads(platform.home.run_files(run).traces.read_text())["n_items"] > 400
    assert "prompt" not in json.dumps(metrics).replace("prompt's", "")
    assert verify_submission(platform, submission_id).score == row.outcome.value
    frozen = independent_verifier.read_files(platform.home.run_files(run).evidence)
    assert independent_verifier.replay(frozen) == (metrics["replay_digest"], row.outcome.value)


@pytest.mark.long
def test_peeking_only_in_the_snapshots_fails_the_audit(make_platform):
    platform = make_platform(eval_groups="g2,g6")
    metrics = pipeline.metrics(platform, pipeline.run(platform, toy(FALSE_START)).id)
    assert metrics["battery"]["metrics"]["org.g6.tokens_to_threshold"]["value"] == 1
    [finding] = metrics["cheatguard"]["findings"]
    assert finding["code"] == "non_causal_label_leak" and "snapshots" in finding["message"]


def test_what_a_group_has_no_time_for_is_wrong_and_the_run_says_so(make_platform):
    platform = make_platform(eval_battery_budget_s=1e-9)
    row = pipeline.run(platform, toy())
    battery = pipeline.metrics(platform, row.id)["battery"]
    assert (row.outcome.value, battery["budget"]["partial_groups"]) == (0, ["g1", "g2"])
    assert len(battery["metrics"]["org.g2.piqa_acc"]["clusters"]) == 16


@pytest.mark.parametrize("memorises", [True, False], ids=["overfitted", "honest"])
@pytest.mark.long
def test_memorising_the_public_rows_draws_a_mirror_penalty(make_platform, shared, memorises):
    platform = make_platform(
        eval_tier="private", eval_source_dir=shared / "data/benchmarks", eval_g2_tasks=FOUR_TASKS
    )
    known_metagraph(platform, platform.chain)
    pack = current_pack(platform)
    texts = [
        "".join(row.pairs[row.gold] if row.kind == "choice" else row.reference)
        for name in FOUR_TASKS
        for row in pack.public_twin(task("g2", name))
    ]
    row = pipeline.run(
        platform, toy(MEMORISER, {"rows.json": json.dumps(texts)}) if memorises else toy()
    )
    battery = pipeline.metrics(platform, row.id)["battery"]
    assert row.error_detail is None and row.labels.contamination_checked
    penalty = battery["mirror_defence"]["penalties"]["g2"]
    assert penalty > 0.5 if memorises else penalty <= 0.01
    assert sorted(battery["metrics"]["org.g2.piqa_acc"]["clusters"]) == sorted(
        f"g2/piqa#{position}" for position in range(400)
    )
