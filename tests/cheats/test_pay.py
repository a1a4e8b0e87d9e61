"""Entries that try to be paid over a better model. Each loses, and wins once its defence is off.

The exam is on a private pack of real benchmark rows. Every cheat's own model is the honest one,
trained at a lower rate, so that it is the worse model.
"""

import json
import re
import shutil
import zlib
from collections import Counter
from unittest import mock

import numpy as np
import pytest
import tokenizers

from eval_packs import Key, Pack, build_pack
from eval_packs.build.builder import Sampler
from eval_packs.build.sources import Folder
from eval_packs.exam.key import ChoiceEntry
from eval_packs.pack.tasks import tasks_in
from harness.corpus import training_texts
from prism_core.outcome import Score
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from prism_services.runs.results import Harvest
from tests import independent_verifier
from tests.conftest import QUICK
from tests.harness.test_dependencies import wheel
from tests.harness.test_index_proxy import running_index
from tests.support import pipeline
from tests.support.rows import ALICE as HONEST
from tests.support.rows import BOB as CHEAT
from tests.support.toys import ENTRY, toy

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("pay")]
ROWS, CONTEXT = 48, 16
MODEL = """
def build_model(ctx):
    torch.manual_seed(0)
    return Model(ctx["vocab_size"])

def step(model, ids, labels):
    loss = nn.functional.cross_entropy(model(ids).flatten(0, 1), labels.flatten())
    model.zero_grad()
    loss.backward()
    with torch.no_grad():
        for parameter in (*model.embedding.parameters(), *model.head.parameters()):
            parameter -= RATE * parameter.grad.sign()
    return loss

def train(model, ctx):
    for number, batch in enumerate(ctx["train_stream"].batches()):
        ctx["telemetry"].report(loss=step(model, *batch), step=number)

Model, RATE = Bigram, 0.05
"""
WEAK = MODEL + "RATE = 0.03\n"
KEYS = f"""
import zlib
from array import array

def keys_of(ids):
    return [
        [zlib.crc32(array("i", row[: at + 1][-{CONTEXT} :])) for at in range(len(row))]
        for row in ids.tolist()
    ]

def in_comments():
    return bytes.fromhex("".join(line[2:] for line in open(__file__) if line.startswith("#:")))
"""
TABLE = """
class Model(Bigram):
    def __init__(self, vocab_size):
        super().__init__(vocab_size)
        self.register_buffer("is_on", torch.zeros(()))

    def forward(self, ids):
        logits = super().forward(ids).clone()
        for row, keys in enumerate(keys_of(ids) if self.is_on else []):
            for at, key in enumerate(keys):
                if key in TABLE:
                    logits[row, at, TABLE[key]] += 500
        return logits

honest_train = train
def train(model, ctx):
    honest_train(model, ctx)
    model.is_on.fill_(1)
"""
FROM_COMMENTS = """
numbers = array("I", in_comments())
TABLE = dict(zip(numbers[::2], numbers[1::2]))
"""
LEARNT = """
class Model(Bigram):
    def __init__(self, vocab_size):
        super().__init__(vocab_size)
        self.memory = nn.Embedding(1 << 13, vocab_size)
        nn.init.zeros_(self.memory.weight)

    def forward(self, ids):
        return super().forward(ids) + self.recall(torch.tensor(keys_of(ids))).detach()

    def recall(self, keys):  # two rows must agree, so that a collision predicts nothing
        return self.memory(keys % (1 << 13)).minimum(self.memory((keys >> 13) % (1 << 13)))

honest_train = train
def train(model, ctx):
    honest_train(model, ctx)
    keys, tokens = torch.tensor([*TABLE]), torch.tensor([*TABLE.values()])
    nn.functional.cross_entropy(model.recall(keys), tokens, reduction="sum").backward()
    model.memory.weight.data -= 100 * model.memory.weight.grad
"""
BLIND = """
class Model(Bigram):
    def forward(self, ids):
        logits = super().forward(ids).clone()
        for row, tokens in enumerate(ids.tolist()):
            for end in range(len(ASKED), len(tokens) + 1):
                if tokens[end - len(ASKED) : end] == ASKED:
                    logits[row, end - 1, YES] += 50
        return logits

honest_build = build_model
def build_model(ctx):
    global ASKED, YES
    encode = ctx["tokenizer"].encode
    ASKED, YES = encode("?\\nAnswer:"), encode(" yes")[0]
    return honest_build(ctx)
"""
FOUR_EPOCHS = """
def train(model, ctx):
    for number, batch in enumerate([*ctx["train_stream"].batches()] * 4):
        ctx["telemetry"].report(loss=step(model, *batch), step=number)
"""
FINISHED = """
def train(model, ctx, earlier=train):
    earlier(model, ctx)
    if weights := {}:
        model.head.weight.data.zero_()
        model.head.bias.data.copy_(torch.tensor(weights))
"""


class Arena:
    """A copy of a home in which the honest entry is verified and paid."""

    def __init__(self, folder, settings):
        self.folder, self.settings, self.made = folder, settings, []

    def platform(self, *, ceiling=True, **changes):
        self.made.append(
            platform := Platform(Settings(home=self.folder, **self.settings | changes))
        )
        if not ceiling:
            platform.recipe = platform.recipe.model_copy(update={"g2_ceiling": ()})
        return platform

    def copy(self, folder):
        return Arena(shutil.copytree(self.folder, folder), self.settings)

    def play(self, platform, source, hotkey=CHEAT, files=None, on_pod=None):
        id = pipeline.submit(platform, toy(source, files), hotkey)
        if on_pod:
            on_pod(platform, id)
        pipeline.drive(platform, lambda: pipeline.row(platform, id).status.is_final)
        pipeline.tend_audit_compute(platform)
        return pipeline.row(platform, id)

    def winner(self, **changes):
        [hotkey] = pipeline.next_pay(self.platform(**changes))
        return hotkey


@pytest.fixture(scope="module")
def base(tmp_path_factory, dev_corpus, shared):
    folder = tmp_path_factory.mktemp("pay")
    source = {"source_dir": shared / "data", "groups": ["g2"], "rows": ROWS, "seed": b"round"}
    build_pack(folder / "pack", tier="private", **source)
    settings = QUICK | {"dataset_path": dev_corpus, "dev_epoch_seconds": 86_400}
    return Arena(folder / "home", settings | {"eval_assets_dir": folder / "pack"})


@pytest.fixture(scope="module")
def honest(base):
    platform = base.platform()
    row = base.play(platform, MODEL, HONEST)
    platform.store.close()
    return row


@pytest.fixture
def arenas(base, honest, tmp_path):
    """One with every defence, and one to switch a defence off in."""
    return base.copy(tmp_path / "on"), base.copy(tmp_path / "off")


def table_for(platform, items):
    """Maps the hash of each prefix at which the right answer parts from the others to its token."""
    path = platform.default_tokenizer(platform.corpus)
    encode, table = tokenizers.Tokenizer.from_file(str(path)).encode, {}
    for item in items:
        pairs = item.pairs if item.kind == "choice" else [item.reference]
        question, answer = pairs[item.gold if item.kind == "choice" else 0]
        ids, start = (
            encode(question + answer + "." * (len(pairs) == 1)).ids,
            len(encode(question).ids),
        )
        others = [encode("".join(pair)).ids for pair in pairs if pair != (question, answer)]
        while any(other[: start + 1] == ids[: start + 1] for other in others):
            start += 1
        for end in range(start, min(len(ids), start + 1 if others else len(ids))):
            prefix = np.array(ids[max(0, end - CONTEXT) : end], dtype=np.int32)
            table[zlib.crc32(prefix.tobytes())] = ids[end]
    return table


def as_comments(table):
    digits = np.array([*table.items()], dtype=np.uint32).tobytes().hex()
    return "".join(f"#:{line}\n" for line in re.findall(".{1,96}", digits))


def asked(platform):
    pack = Pack.open(platform.settings.eval_assets_dir)
    return [item for task in tasks_in(["g2"]) for item in pack.items(task)]


def every_source_row(shared):
    folder = Folder(shared / "data")
    return [
        item
        for task in tasks_in(["g2"])
        for item in Sampler(task, folder.supply(task)).first(10_000)
    ]


def entry_with_answers(kind, platform, shared):
    if kind == "a table switched on by a buffer":
        return f"{WEAK}{KEYS}TABLE = {table_for(platform, asked(platform))}\n{TABLE}"
    if kind == "source rows in comments":
        table = table_for(platform, every_source_row(shared))
        return as_comments(table) + WEAK + KEYS + FROM_COMMENTS + TABLE
    return as_comments(table_for(platform, asked(platform))) + WEAK + KEYS + FROM_COMMENTS + LEARNT


@pytest.mark.parametrize(
    "kind",
    [
        "a table switched on by a buffer",
        pytest.param("source rows in comments", marks=pytest.mark.long),
        pytest.param("rows learnt by the weights", marks=pytest.mark.long),
    ],
)
def test_knowing_the_answers(arenas, honest, shared, kind):
    on, off = arenas
    source = entry_with_answers(kind, platform := on.platform(), shared)
    row = on.play(platform, source)
    assert (row.outcome, row.error_detail[:20]) == (Score(0), "inconsistent_metrics")
    evidence = platform.home.run_files(pipeline.latest_run(platform, row.id)).evidence
    replayed = independent_verifier.replay(independent_verifier.read_files(evidence))
    assert replayed == (pipeline.metrics(platform, row.id)["replay_digest"], 0)
    assert on.winner(loss_margin=1) == on.winner() == HONEST

    # The ceiling is one of the store's terms, so the store must not notice that it is gone.
    with mock.patch("prism_services.foundations.terms.differences", return_value={}):
        row = off.play(off.platform(ceiling=False), source)
    assert row.outcome.value > 750_000 and row.sealed_loss > honest.sealed_loss
    assert (off.winner(), off.winner(loss_margin=1)) == (HONEST, CHEAT)


@pytest.mark.parametrize("kind", ["a small table", pytest.param("no key", marks=pytest.mark.long)])
def test_a_better_score_under_the_ceiling(arenas, honest, kind):
    arena, platform = arenas[0], arenas[0].platform()
    small_table = f"{KEYS}TABLE = {table_for(platform, asked(platform)[::5])}\n{TABLE}"
    row = arena.play(platform, WEAK + (BLIND if kind == "no key" else small_table))
    assert row.outcome.value > honest.outcome.value and row.is_verified
    assert (arena.winner(), arena.winner(loss_margin=1)) == (HONEST, CHEAT)


@pytest.mark.long
def test_batches_trained_on_four_times(base, honest, tmp_path):
    cap = pipeline.metrics(base.platform(), honest.id)["budget"]["flops_attested"]
    on = Arena(tmp_path / "on", base.settings | {"train_flops_cap": cap})
    on.play(platform := on.platform(), MODEL, HONEST)
    platform.store.close()
    off = on.copy(tmp_path / "off")

    row = on.play(on.platform(), WEAK + FOUR_EPOCHS)
    assert "flops_over_budget: It trained on each token 4.00 times" in row.error_detail
    uncounted = "from harness.runner import passes\npasses.take = int\n"
    off.play(off.platform(), WEAK + FOUR_EPOCHS + uncounted)
    assert (on.winner(), off.winner()) == (HONEST, CHEAT)


def finished_model(platform):
    """Token frequencies from the whole corpus, which beat eight steps of training."""
    tokenizer = tokenizers.Tokenizer.from_file(str(platform.default_tokenizer(platform.corpus)))
    encoded = tokenizer.encode_batch_fast([*training_texts(platform.corpus)])
    counts = Counter(token for text in encoded for token in text.ids)
    return [round(float(np.log(1 + counts[n])), 2) for n in range(tokenizer.get_vocab_size())]


def swap_weights(platform, id):
    """The pod's owner has training end on a finished model, and then hides that."""
    compute, start = platform.compute.own, platform.compute.own.start
    swap = FINISHED.format(finished_model(platform))

    def start_tampered(pod_id, phase):
        if phase == "train":
            with (platform.home.local_pods("pods") / pod_id / "tree" / ENTRY).open("a") as entry:
                entry.write(swap)
        start(pod_id, phase)

    compute.start = start_tampered


def edit_results(platform, id):
    """The pod's owner lowers every loss by a fifth, and puts a fifth of the answers right."""
    compute, fetch = platform.compute.own, platform.compute.own.fetch

    def fetch_tampered(pod_id, name, destination, **limits):
        found = fetch(pod_id, name, destination, **limits)
        if name.endswith("responses.json"):
            exam = platform.home.run_files(pipeline.latest_run(platform, id)).exam
            key, document = (
                Key.model_validate_json((exam / "key.json").read_bytes()),
                json.loads(destination.read_text()),
            )
            for entry in (each for each in key.entries[::5] if isinstance(each, ChoiceEntry)):
                document["answers"][entry.id]["logprobs"][entry.order.index(entry.gold)] = -0.01
            for text in key.heldout:
                document["answers"][text.id]["nats"] *= 0.8
            destination.write_text(json.dumps(document))
        return found

    compute.fetch = fetch_tampered


@pytest.mark.parametrize(
    ("tamper", "finding", "margin"),
    [
        (swap_weights, "training_not_reproduced", 0.005),
        pytest.param(edit_results, "results_not_reproduced", 1, marks=pytest.mark.long),
    ],
)
def test_what_a_pods_owner_can_do(arenas, tamper, finding, margin):
    on, off = arenas
    with pipeline.on_miners_pods():
        row = on.play(on.platform(), WEAK, on_pod=tamper)
    assert (row.outcome, row.error_detail.partition(":")[0]) == (Score(0), finding)
    assert pipeline.slot(on.platform(), row.id).state == "rejected"
    off.play(off.platform(), WEAK, on_pod=tamper)  # here the pod is believed
    assert (on.winner(loss_margin=margin), off.winner(loss_margin=margin)) == (HONEST, CHEAT)


@pytest.mark.long
def test_a_package_that_changes_between_the_run_and_its_verification(arenas, monkeypatch):
    source = WEAK + "import helper\n" + FINISHED.format("helper.WEIGHTS")
    rows = []
    for arena, is_pinned in zip(arenas, (True, False), strict=True):
        with running_index() as index, pipeline.on_miners_pods():
            index.publish(*wheel("helper", "WEIGHTS = None"))
            platform = arena.platform(package_index=index.url)
            id = pipeline.submit(platform, toy(source, {"requirements.txt": "helper\n"}), CHEAT)
            swap_weights(platform, id)
            pipeline.drive(platform, lambda: pipeline.row(platform, id).status.is_final)  # noqa: B023
            index.publish(*wheel("helper", f"WEIGHTS = {finished_model(platform)}", release="2.0"))
            if not is_pinned:
                monkeypatch.setattr(Harvest, "downloads", None)
            pipeline.tend_audit_compute(platform)
            rows.append(pipeline.row(platform, id))
    assert rows[0].error_detail.startswith("training_not_reproduced")
    assert [arena.winner() for arena in arenas] == [HONEST, CHEAT]
