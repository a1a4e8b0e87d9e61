import json
import os
import shutil
import subprocess
import sys

import dagster as dg
import pytest

from eval_packs import grade
from examples import example_files
from harness.protocol.exam import Choices, Exam
from prism_assets.defs.exports import new_best, top_model
from prism_assets.resources import resources_of
from prism_core.errors import OperatorFault
from prism_core.intake import DEV_PIN_ID, Bundle, new_files_patch
from prism_core.outcome import Score
from prism_resources import checkpoints
from prism_resources.platform import Platform
from prism_resources.publishers import github
from prism_resources.settings import Settings
from prism_services.publishing.model_card import model_card, record_reference
from prism_services.publishing.top_model import due_changes, publish_top_model
from prism_services.runs.results import EXAM, Harvest
from tests.conftest import QUICK
from tests.fakes.github import FakeGitHub
from tests.fakes.hub import FakeHub
from tests.support import pipeline
from tests.support.rows import BOB, add_row, store_metrics

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("top_model")]
ASSET_LIMIT = 200_000
ENTRY = "nemo_automodel/components/models/dense/entry.py"
IMPORTS = """
from nemo_automodel.recipes.llm.train_ft import RECIPE  # a file of the pin, untouched
from prismlib.flops import BudgetExhausted
"""
RELOAD = """
import json, sys

class WithoutPrism:
    def find_spec(self, name, path, target=None):
        if name.startswith(("prism_", "eval_packs")) and name != "prism_telemetry":  # the pack's
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, WithoutPrism())
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

model = AutoModelForCausalLM.from_pretrained("pack", trust_remote_code=True)
tokenizer = AutoTokenizer.from_pretrained("pack", trust_remote_code=True)
found = []
for context, continuation in json.load(sys.stdin):
    start = len(tokenizer(context.rstrip())["input_ids"])
    ids = tokenizer(context + continuation, return_tensors="pt")["input_ids"].to(model.device)
    with torch.no_grad():
        each = model(ids[:, :-1]).logits[0].log_softmax(-1).gather(-1, ids[0, 1:, None])
    found.append(each[start - 1 :].sum().item())
greedy = model.generate(ids, max_new_tokens=1)[0, -1] == model(ids).logits[0, -1].argmax()
ours = [m.__file__ for name, m in sys.modules.items() if name.split(".")[0] == "harness"]
print(json.dumps({"logprobs": found, "greedy": bool(greedy), "harness": ours}))
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory, dev_corpus):
    """A home in which the dense example has really been trained and scored, and its id."""
    home = tmp_path_factory.mktemp("trained") / "home"
    platform = Platform(Settings(home=home, dataset_path=dev_corpus, train_flops_cap=5e9, **QUICK))
    files = example_files("dense")
    files[ENTRY] += IMPORTS
    row = pipeline.run(platform, Bundle(DEV_PIN_ID, new_files_patch(files), f'entry = "{ENTRY}"'))
    assert isinstance(row.outcome, Score) and row.outcome.value > 0, row.error_detail
    pipeline.tend_audit_compute(platform)
    platform.store.close()
    return home, row.id


class Site:
    """A copy of that home, which publishes to both stand-ins."""

    def __init__(self, platform, id, on_github, on_hub):
        self.platform, self.id, self.github, self.hub = platform, id, on_github, on_hub
        self.row, self.run = pipeline.row(platform, id), pipeline.latest_run(platform, id)
        self.files, self.score = platform.home.run_files(self.run), self.row.outcome.value

    @property
    def card(self):
        assert self.hub.files["README.md"] == self.github.files["top-model/README.md"]
        return self.hub.files["README.md"].decode()

    def due(self):
        return [
            change.submission_id for change in due_changes(self.platform, self.platform.publishers)
        ]

    def rescore(self, id, score, mode="benchmarks", loss_times=1, **labels):
        with self.platform.store.write() as tx:
            labels = self.row.labels.model_copy(update=labels)
            tx.scores.record(
                id,
                Score(score),
                mode=mode,
                labels=labels,
                sealed_loss=loss_times * self.row.sealed_loss,
            )

    def rival(self, score, **options):
        """It has the real run's metrics, and no checkpoint."""
        with self.platform.store.write() as tx:
            id = add_row(tx, BOB)
            run = tx.runs.open(
                id, backend="local", order=self.run.order_json, launch_round=self.run.round
            )
            store_metrics(tx, run.id, tx.runs.metrics_json(self.run.id))
        self.rescore(id, score, **options)
        return id


@pytest.fixture
def site(trained, make_platform, tmp_path, monkeypatch):
    shutil.copytree(trained[0], tmp_path / "home")
    monkeypatch.setattr(github, "PART_BYTES", ASSET_LIMIT - 1)
    (tmp_path / "token").write_text(FakeHub.token)
    with FakeGitHub(ASSET_LIMIT) as on_github, FakeHub() as on_hub:
        settings = {
            f"topmodel_{target}_{name}": value
            for target, server in (("github", on_github), ("hf", on_hub))
            for name, value in (
                ("url", server.url),
                ("repo", server.repo),
                ("token_file", tmp_path / "token"),
            )
        }
        yield Site(make_platform(**settings), trained[1], on_github, on_hub)


def test_the_pack_reloads_without_prism_and_gives_the_frozen_log_probabilities(site, tmp_path):
    imported = set(sys.modules)
    assert [each.score for each in publish_top_model(site.platform, site.platform.publishers)] == [
        site.score
    ] * 2
    pack = site.github.download()
    assert pack == site.hub.download() and f"sources/{ENTRY}" in pack
    assert any(name.startswith("weights-00.safetensors.part001") for name in site.github.assets)
    assert not any(name.startswith("nemo_automodel") for name in sys.modules.keys() - imported)
    for name, data in pack.items():
        (tmp_path / "pack" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "pack" / name).write_bytes(data)

    asked = [r for r in Exam.read(site.files.evidence / EXAM).requests if isinstance(r, Choices)]
    answers = Harvest.read(site.files.evidence).responses.answers
    (tmp_path / "temp").mkdir()
    places = {"HF_HOME": str(tmp_path / "hf"), "TMPDIR": str(tmp_path / "temp")}
    done = subprocess.run(
        [sys.executable, "-I", "-c", RELOAD],
        input=json.dumps([pair for request in asked[:40] for pair in request.pairs]),
        env={**os.environ, **places, "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    frozen = [logprob for request in asked[:40] for logprob in answers[request.id].logprobs]
    assert len(frozen) > 80 and found["logprobs"] == pytest.approx(frozen, abs=1e-3)
    assert found["greedy"]
    assert {path.startswith(places["TMPDIR"]) for path in found["harness"]} == {True}

    shown = b"".join(pack[name] for name in ("README.md", "METRICS.json", "config.json")).decode()
    assert not any(request.id in shown or request.pairs[0][0] in shown for request in asked)


def test_an_altered_checkpoint_is_not_published(site):
    [shard] = site.files.checkpoint.glob("*.safetensors")
    shard.chmod(0o644)
    shard.write_bytes(shard.read_bytes()[:-4] + b"edit")
    with pytest.raises(OperatorFault, match=shard.name):
        publish_top_model(site.platform, site.platform.publishers)
    assert site.github.requests == site.hub.requests == [] and site.due() == [site.id] * 2


def test_a_pruned_checkpoint_holds_up_no_publishing_and_is_trained_again(site):
    checkpoints.prune(site.files.checkpoint)
    with pytest.raises(OperatorFault, match="trained again: the checkpoint was pruned on"):
        publish_top_model(site.platform, site.platform.publishers)
    with site.platform.store.read() as tx:
        assert not tx.submissions.get(site.id).is_verified
    assert site.github.requests == site.hub.requests == site.due() == []


def test_only_a_better_payable_score_on_the_same_scale_unseats_it(site):
    publish_top_model(site.platform, site.platform.publishers)
    site.rival(site.score)
    site.rival(site.score + 1, attested=False)
    site.rival(site.score + 1, mode="composite")
    site.rival(site.score + 1, verified=False)
    site.rival(site.score + 1, loss_times=1.01)
    assert site.due() == [] == publish_top_model(site.platform, site.platform.publishers)
    better = site.rival(site.score + 1)
    assert site.due() == [better] * 2


def test_a_dethroned_model_gives_way_to_the_next_or_is_withdrawn(site):
    publish_top_model(site.platform, site.platform.publishers)
    site.rescore(site.id, 0)
    assert [each.score for each in publish_top_model(site.platform, site.platform.publishers)] == [
        0,
        0,
    ]
    assert "# Withdrawn" in site.card and site.due() == []
    worse = site.rival(site.score - 1)
    assert site.due() == [worse] * 2


def test_a_half_written_target_is_repaired_though_the_journal_is_right_again(site):
    publish_top_model(site.platform, site.platform.publishers)
    before = dict(site.github.files)
    site.rescore(site.id, site.score + 1)
    site.github.before = lambda r: (500, {}) if r.path.endswith("README.md") else None
    with pytest.raises(OperatorFault, match="500"):
        publish_top_model(site.platform, site.platform.publishers)
    assert site.github.files != before and site.due() == [site.id]

    site.github.before = lambda request: None
    site.rescore(site.id, site.score)
    publish_top_model(site.platform, site.platform.publishers)
    assert site.github.files == before and site.due() == []


def test_the_reference_is_shown_once_measured_on_that_pack_and_over_the_same_rows(site):
    harvest, name = Harvest.read(site.files.evidence), site.platform.settings.topmodel_reference
    grades = grade(harvest.key, harvest.responses)
    piqa, boolq = (
        next(m for key, m in grades.metrics.items() if t in key) for t in ("piqa", "boolq")
    )
    piqa.clusters.update({**dict.fromkeys(piqa.clusters, 1.0), "a row that the run never sat": 0})
    boolq.clusters.popitem()
    record_reference(site.platform.home, name, "0" * 64, grades)
    record_reference(site.platform.home, "another/model", site.run.pack_digest, grades)
    publish_top_model(site.platform, site.platform.publishers)
    assert "gpt2" not in site.card

    record_reference(site.platform.home, name, site.run.pack_digest, grades)
    site.github.requests.clear()
    assert len(publish_top_model(site.platform, site.platform.publishers)) == 2
    assert "gpt2-large" in site.card and f"| piqa | 16 | {piqa.value:.1%} | 100.0% |" in site.card
    assert f"| boolq | 16 | {boolq.value:.1%} | not measured on these rows |" in site.card
    assert not any("/uploads/" in request.path for request in site.github.requests)


def test_a_miners_text_stays_text_on_the_card(site):
    figures = due_changes(site.platform, site.platform.publishers)[0].model[1]
    text = "<img src=x> [a](https://a.invalid) `b` | *c*\n# d \u202e"
    plain, card = (
        model_card(figures.model_copy(update={"label": each, "gpu_type": each})).decode()
        for each in ("plain", text)
    )
    assert "img src" in card and "| audited | no |" in card
    assert all(card.count(mark) == plain.count(mark) for mark in "<>[]`|*:\n\u202e")


def test_the_sensor_asks_until_every_target_has_it_and_dagster_never_sees_the_token(site):
    def tick():
        with dg.build_sensor_context(instance=instance) as context:
            return new_best(context, deployment=site.platform, publishers=site.platform.publishers)

    def materialise():
        resources = resources_of(site.platform)
        result = dg.materialize(
            [top_model], resources=resources, instance=instance, raise_on_error=False
        )
        events = "".join(map(str, instance.all_logs(result.run_id)))
        assert site.hub.token not in events
        return result.success, events

    with dg.DagsterInstance.ephemeral() as instance:
        site.github.before = lambda request: (401, {"message": request.headers["Authorization"]})
        succeeded, events = materialise()
        assert not succeeded and "got 401" in events and site.hub.commits == 1
        assert tick().job_name == "publish_top_model"
        site.github.before = lambda request: None
        succeeded, events = materialise()
        assert succeeded and site.id in events and site.hub.commits == 1
        assert isinstance(tick(), dg.SkipReason)
