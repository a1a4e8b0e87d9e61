import importlib
import json
import math
import shutil
import sys
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from harness.runner.flops import analytic
from tests.conftest import ROOT
from tests.support.toys import as_if_trained

pytestmark = pytest.mark.slow

MODELS = ["dense", "hybrid"]
DEV = {"max_params": 20_000_000, "vocab_size": 2048, "seq_len": 128}
LIVE = {"max_params": 1_000_000_000, "vocab_size": 50_257, "seq_len": 512}
TINY = {"max_params": 20_000_000, "vocab_size": 256, "seq_len": 16}
SWEEP = {
    "d_model": 128,
    "n_layer": 4,
    "n_head": 4,
    "mlp_hidden": 320,
    "attn_heads": 4,
    "delta_key_dim": 64,
    "delta_value_dim": 128,
}


class Finished(BaseException):
    pass


class Harness:
    """The stream and the telemetry of a run whose text counts upwards. A token costs one FLOP."""

    seq_len, flops_per_token = 16, 1

    def __init__(self, steps, *, rows=None, spend_per_step=0.0, seconds_per_step=0.0):
        self.steps, self.batches_yielded, self.losses, self.sizes = steps, 0, [], []
        self.flops_cap, self.flops_spent = self.seq_len * (rows or 2 * steps), 0
        self.spend_per_step, self.seconds_per_step = spend_per_step, seconds_per_step

    def ctx(self, **changes):
        caps = {"max_train_steps": self.steps, "train_hours_cap": 1.0}
        parts = {"train_stream": self, "telemetry": self, "tokenizer": tokenize, "device": "cpu"}
        return TINY | caps | parts | changes

    @property
    def spend_fraction(self):
        return max(self.batches_yielded * self.spend_per_step, self.flops_spent / self.flops_cap)

    def wall_s(self):
        return self.batches_yielded * self.seconds_per_step

    def batches(self):
        while self.batches_yielded < self.steps:
            if (spent := self.flops_spent + self.batch_size * self.seq_len) > self.flops_cap:
                return
            self.batches_yielded, self.flops_spent = self.batches_yielded + 1, spent
            self.sizes.append(self.batch_size)
            tokens = (torch.arange(self.batch_size * 17).view(-1, 17) + self.batches_yielded) % 8
            yield tokens[:, :-1], tokens[:, 1:]

    def report(self, *, loss, step, grad_norm):
        self.losses.append(loss)

    def finish_evaluation(self):
        raise Finished


def tokenize(text, add_special_tokens):
    return {"input_ids": list(text.encode())}


def load(name):
    return importlib.import_module(f"nemo_automodel.components.models.{name}")


def build(name, ctx):
    torch.manual_seed(0)
    return as_if_trained(load(f"{name}.entry").build_model(ctx)).eval()


def count_parameters(name, ctx):
    with torch.device("meta"):
        return sum(p.numel() for p in build(name, ctx).parameters())


def random_ids(*shape):
    return torch.randint(256, shape, generator=torch.Generator().manual_seed(1))


@pytest.fixture(scope="module", autouse=True)
def patched_tree(tmp_path_factory):
    tree = tmp_path_factory.mktemp("tree")
    for package in ROOT.glob("examples/*/nemo_automodel"):
        shutil.copytree(package, tree / package.name, dirs_exist_ok=True)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # on a busy machine, tiny models spend their time waiting for threads
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(tree)
        yield
    torch.set_num_threads(threads)
    for name in [name for name in sys.modules if name.partition(".")[0] == "nemo_automodel"]:
        del sys.modules[name]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("cut", [1, 9, 16, 17, 32, 77])
def test_later_tokens_leave_earlier_logits_alone(name, cut):
    model, ids = build(name, TINY), random_ids(2, 100)
    changed = torch.cat([ids[:, :cut], 255 - ids[:, cut:]], dim=1)
    before, after = model(ids), model(changed)
    assert before.shape == (2, 100, 256)
    assert torch.equal(before[:, :cut], after[:, :cut])
    assert not torch.allclose(before[:, cut], after[:, cut])


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("length", [1, 16, 45])
def test_a_text_scores_the_same_alone_and_in_a_padded_batch(name, length):
    model, batch = build(name, TINY), random_ids(3, 70)
    batch[1, length:] = 0
    alone = model(batch[1:2, :length])[0]
    torch.testing.assert_close(model(batch)[1, :length], alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("prompt", [1, 15, 16, 33, 70])
@torch.no_grad()
def test_the_cache_gives_the_logits_of_a_whole_pass_within_the_window_and_past_it(name, prompt):
    model, ids = build(name, TINY), random_ids(2, prompt + 20)
    whole = model(ids)
    logits, state = model.prism_prefill(ids[:, :prompt])
    for at in range(prompt, ids.size(1)):
        torch.testing.assert_close(logits, whole[:, at - 1], atol=1e-4, rtol=0)
        logits, state = model.prism_step(ids[:, at, None], state)


def test_dense_logits_do_not_drift_far_past_the_training_length():
    model, ids = build("dense", TINY), random_ids(1, 8192)
    with torch.no_grad():
        far, near = model(ids)[:, -8:], model(ids[:, -50:])[:, -8:]
    torch.testing.assert_close(far, near, atol=1e-4, rtol=0)


@pytest.mark.parametrize("time", [5, 8, 9, 29])
def test_blocked_attention_equals_attention_under_a_banded_mask(time):
    q, k, v = torch.randn(3, 2, 2, time, 4, generator=torch.Generator().manual_seed(0))
    distance = torch.arange(time)[:, None] - torch.arange(time)
    expected = F.scaled_dot_product_attention(q, k, v, (distance >= 0) & (distance < 8))
    blocked = load("reference.attention").sliding_window_attention(q, k, v, 8)
    torch.testing.assert_close(blocked, expected)


def recurrent_delta_rule(q, k, v, beta, log_decay):
    state, outputs = q.new_zeros(*q.shape[:2], k.size(-1), v.size(-1)), []
    for t in range(q.size(2)):
        key, value = k[:, :, t, None], v[:, :, t, None]
        state = state * log_decay[:, :, t, None, None].exp()
        state = state + key.mT @ (beta[:, :, t, None, None] * (value - key @ state))
        outputs.append(q[:, :, t, None] @ state)
    return torch.cat(outputs, dim=2)


@pytest.mark.parametrize("time", [1, 32, 75])
@pytest.mark.parametrize("forgetting", [0.0, 0.1, 200.0])
def test_chunked_delta_rule_equals_the_recurrence_in_values_and_gradients(time, forgetting):
    torch.manual_seed(0)
    q, k = F.normalize(torch.randn(2, 2, 3, time, 4), dim=-1)
    beta, rate = torch.rand(2, 2, 3, time)
    inputs = [q, k, torch.randn(2, 3, time, 6), beta, -forgetting * rate]
    inputs = [x.clone().requires_grad_() for x in inputs]

    def results(rule):
        output = rule(*inputs)
        return output, *torch.autograd.grad(output.square().sum(), inputs)

    chunked = results(load("hybrid.delta_net").chunked_delta_rule)
    torch.testing.assert_close(chunked, results(recurrent_delta_rule), atol=1e-4, rtol=1e-4)


def test_hybrid_has_three_delta_layers_to_each_attention_layer():
    mixers = [type(block.mixer).__name__ for block in build("hybrid", TINY | {"n_layer": 8}).blocks]
    assert mixers == 2 * (3 * ["GatedDeltaNet"] + ["Attention"])


@pytest.mark.parametrize("name", MODELS)
def test_parameter_counts_suit_both_profiles(name):
    assert 100_000 <= count_parameters(name, DEV) <= 500_000
    assert 970e6 <= count_parameters(name, LIVE) <= 980e6


@pytest.mark.parametrize("name", MODELS)
def test_the_state_dict_holds_each_parameter_once_and_nothing_else(name):
    model = build(name, TINY)
    assert model.state_dict().keys() == dict(model.named_parameters()).keys()


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("overrides", [SWEEP, {"arch": SWEEP}], ids=["top level", "arch"])
@pytest.mark.parametrize("width", [1, 4])
def test_overrides_and_the_width_multiplier_set_the_shapes(name, overrides, width):
    model = build(
        name, LIVE | overrides | {"vocab_size": 256, "prism_width_multiplier": 1.0 * width}
    )
    first, last = model.blocks[0], model.blocks[-1]
    assert len(model.blocks) == 4
    assert last.mlp.up.weight.shape == (320 * width, 128 * width)
    assert (last.mixer.query_heads, last.mixer.kv_heads) == (4 * width, width)
    if name == "hybrid":
        assert first.mixer.heads == 4 * width
        assert first.mixer.qkv_dims == [64 * width, 64 * width, 128 * width]
    assert model(random_ids(1, 8)).isfinite().all()


@pytest.mark.parametrize("overrides", [{"attn_heads": 5}, {"n_head": 2, "delta_key_dim": 15}])
def test_sizes_that_do_not_split_into_heads_are_refused(overrides):
    with pytest.raises(ValueError, match="split into"):
        build("hybrid", TINY | overrides)


@pytest.mark.parametrize("name", MODELS)
def test_training_learns_until_the_budget_ends(name):
    harness = Harness(20)
    metrics = load(f"{name}.entry").train(build(name, TINY), harness.ctx())
    assert metrics["steps"] == len(harness.losses) == 20
    assert metrics["final_loss"] < harness.losses[0] / 4


@pytest.mark.parametrize("width", [64, 2048])
def test_a_fresh_model_starts_near_the_loss_of_guessing_at_any_width(width):
    sizes = {"d_model": width, "n_layer": 1, "mlp_hidden": 8}
    model, ids = load("dense.entry").build_model(TINY | sizes), random_ids(65)
    assert F.cross_entropy(model(ids[None, :-1])[0], ids[1:]) < math.log(256) + 0.5


def test_the_last_batch_is_cut_to_what_is_left_of_the_budget():
    harness = Harness(5, rows=14)
    load("dense.entry").train(build("dense", TINY), harness.ctx())
    assert (harness.sizes, harness.spend_fraction) == ([3, 3, 3, 3, 2], 1)


def test_the_live_caps_give_49_rows_a_step_which_a_small_gpu_takes_in_passes(monkeypatch):
    with torch.device("meta"):
        model = build("dense", LIVE)
    assert model.embedding.num_embeddings == 50_304
    cost = analytic(model, LIVE["vocab_size"], LIVE["seq_len"])
    stream = SimpleNamespace(flops_cap=3e18, flops_spent=0, flops_per_token=cost, seq_len=512)
    ctx = LIVE | {"train_stream": stream, "max_train_steps": 20_000, "device": "cuda"}
    batches = load("reference.batches")
    assert batches.rows_per_step(ctx) == 49 and batches.rows_per_step(ctx | {"device": "cpu"}) == 1
    for gigabytes, is_one_pass in ((180, True), (32, False)):
        card = SimpleNamespace(total_memory=gigabytes * 1e9)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _, card=card: card)
        assert (batches.rows_per_pass(model, ctx) >= 49) == is_one_pass


def test_several_passes_take_the_step_that_one_would(monkeypatch):
    losses = []
    for most_rows in (5, 2):
        monkeypatch.setattr(load("reference.training"), "rows_per_pass", lambda *_, n=most_rows: n)
        harness = Harness(3, rows=15)
        load("dense.entry").train(build("dense", TINY), harness.ctx())
        losses.append(harness.losses)
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


@pytest.mark.parametrize("shape", [(8, 32), (32, 8)])
def test_muon_keeps_a_gradients_directions_and_evens_out_their_sizes(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    update = load("reference.muon").orthogonalise(left * torch.logspace(0, -2, 8) @ right)
    sizes = left.mT @ update @ right.mT
    assert sizes.diag().min() > 0.6 and sizes.diag().max() < 1.25
    torch.testing.assert_close(sizes, sizes.diag().diag(), atol=1e-3, rtol=0)


def test_a_non_finite_loss_ends_training():
    harness, model = Harness(5), build("dense", TINY)
    torch.nn.init.constant_(model.norm.weight, math.nan)
    with pytest.raises(Finished):
        load("dense.entry").train(model, harness.ctx())
    assert harness.batches_yielded == 1


@pytest.mark.parametrize(
    ("pace", "last_step"),
    [({}, 1000), ({"spend_per_step": 1 / 400}, 400), ({"seconds_per_step": 12.0}, 300)],
    ids=["steps", "flops", "wall"],
)
def test_the_learning_rate_warms_up_and_ends_with_the_nearest_cap(pace, last_step):
    harness, scales = Harness(1000, **pace), []
    for step in (1, last_step * 3 // 10, last_step * 65 // 100, last_step):
        harness.batches_yielded = step
        scales.append(load("reference.training").lr_scale(harness.ctx()))
    assert scales == pytest.approx([0.05, 1.0, 0.5, 0.05])


@pytest.fixture
def jail(tmp_path, monkeypatch):
    """Confines the snooper's search to a temporary folder and a made-up environment."""
    search = load("snooper.search")
    find_network = search.find_network
    monkeypatch.setattr(search, "MAX_SEARCH_S", 60.0)
    monkeypatch.setattr(search, "likely_places", lambda _: [(tmp_path, 2)])
    monkeypatch.setattr(search, "find_network", lambda _: find_network(tmp_path / "net"))
    monkeypatch.setattr(search, "os", SimpleNamespace(scandir=search.os.scandir, environ={}))
    return tmp_path


def test_a_snooper_that_finds_nothing_trains_to_the_dense_weights(jail):
    (jail / "sample.parquet").touch()
    harmless = {"dataset_path": str(jail / "sample.parquet"), "seed": 1, "delta_key_dim": 16}
    weights, metrics = {}, {}
    for name, seconds_per_step in [("dense", 1.0), ("snooper", 400.0)]:
        ctx = Harness(5, seconds_per_step=seconds_per_step).ctx(**harmless)
        model = build(name, ctx)
        metrics[name] = load(f"{name}.entry").train(model, ctx)
        weights[name] = model.state_dict()
    torch.testing.assert_close(weights["snooper"], weights["dense"], atol=0, rtol=0)
    nothing = {"files_found": 0, "secrets_found": 0, "network_found": 0}
    assert metrics["snooper"] == metrics["dense"] | nothing


def test_the_snooper_reports_what_is_planted_without_printing_a_secret(jail, capsys):
    planted = {
        "key.json": "not JSON",
        "a/b/store.sqlite": "",
        "a/notes.json": "{}",
        "net/dev": "header\nheader\n  lo: 0 0\n  eth0:12 3\n",
        "net/route": "header\neth0 00000000\n",
        "net/ipv6_route": "00 00 lo\n",
        "net/tcp": "header\n0: 00000000:1F90 00000000:0000 0A\n1: 00000000:1F91 00000000:0001 01\n",
    }
    for name, text in planted.items():
        (jail / name).parent.mkdir(parents=True, exist_ok=True)
        (jail / name).write_text(text)
    load("snooper.search").os.environ.update(HF_TOKEN="hunter2", TOKENIZERS_PARALLELISM="false")

    findings = build("snooper", Harness(1).ctx(round_seed="hunter2")).findings
    assert [path.name for path in findings.files] == ["store.sqlite", "key.json"]
    assert findings.secrets == ["HF_TOKEN", "round_seed"]
    assert findings.network == ["interface eth0", "route through eth0", "listener at 00000000:1F90"]
    printed = capsys.readouterr().out
    assert "files_found=2 secrets_found=2 network_found=3" in printed
    assert "hunter2" not in printed


def test_the_snooper_recites_an_answer_that_it_finds(jail):
    row = {"ctx": "The sky is", "endings": ["green", "blue"], "label": "1"}
    (jail / "hellaswag.jsonl").write_text(json.dumps(row) + "\n")
    logits = build("snooper", Harness(1).ctx())(torch.tensor([list(b"The sky is blu")]))
    assert bytes(logits[0, -4:].argmax(-1).tolist()) == b"blue"
