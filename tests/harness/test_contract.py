"""What honest miner code relies on, in real runs."""

import json

import pytest
import tokenizers

from harness import corpus
from harness.protocol.order import SAMPLE_ROWS
from prism_services.runs import orders
from tests.support import pipeline
from tests.support.toys import toy

pytestmark = pytest.mark.slow

CTX_KEYS = """
seed device gpu_count gpu_type te_available seq_len batch_size max_train_steps train_hours_cap
train_flops_cap min_spend_fraction min_params max_params flops_probe_samples flops_analytic_gap_max
probe_every probe_time_budget_s train_rows val_rows dataset_path dataset_sha256 layout automodel
tokenizer vocab_size
"""

EVERYTHING = f"""
import json, math, os, pickle, types
import pyarrow.parquet
from prismlib.flops import BudgetExhausted
from prismlib.probes import teacher_forced_ce
from prismlib.tokenizer import load_default


class Truncating(nn.Module):
    def __init__(self, vocab_size, width):
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, width)
        self.layer = nn.Linear(width, width)
        self.head = nn.Linear(width, vocab_size, bias=False)
        self.head.weight = self.embedding.weight
        self.register_buffer("scale", torch.tensor(0.1, dtype=torch.bfloat16))

    def forward(self, ids):
        hidden = self.embedding(ids[:, -24:])
        for _ in range(100):
            hidden = hidden + 0.01 * self.layer(hidden)
        return types.SimpleNamespace(logits=self.head(hidden) * self.scale)


def build_model(ctx):
    assert set({CTX_KEYS.split()!r}) <= set(ctx) and type(ctx) is dict
    assert set(ctx["automodel"]) == {{"base", "entry", "entry_abs", "applied_dir", "model_config"}}
    assert os.getcwd() == os.environ["PRISM_WORKDIR"] == "/tmp/prism_eval"
    return Truncating(ctx["vocab_size"], ctx["arch"]["d_model"])


def train(model, ctx):
    import prism_telemetry

    stream, tok = ctx["train_stream"], ctx["tokenizer"]
    assert ctx["telemetry"] is prism_telemetry and stream._tok is tok
    assert not issubclass(prism_telemetry.FinishEvaluation, Exception)
    assert all(parameter.grad is None for parameter in model.parameters())
    ctx["guard"]()

    ids = tok("The cat sat.", add_special_tokens=False)["input_ids"]
    assert pickle.loads(pickle.dumps(tok)).decode(ids) == "The cat sat."
    cut = tok("The cat sat.", return_tensors="pt", truncation=True, max_length=2)
    assert cut.input_ids.shape == (1, 2)
    assert tok.convert_ids_to_tokens([tok.eos_token_id]) == ["<|endoftext|>"]
    default = load_default()
    assert (len(default), default.eos_token_id) == (ctx["vocab_size"], tok.eos_token_id)
    assert 0 < teacher_forced_ce(model, tok, stream._texts[:8], "cpu", ctx["seq_len"]) < math.inf
    assert pyarrow.parquet.read_table(ctx["dataset_path"])["text"].to_pylist() == stream._texts
    print("SAMPLE", json.dumps(stream._texts))

    stream.batch_size, stream.device = 3, "meta"
    assert next(stream)[0].device.type == "meta"
    stream.device = "cpu"
    inputs, labels = stream.next_batch()
    assert (inputs.shape, inputs.dtype) == ((3, ctx["seq_len"]), torch.int64)
    assert torch.equal(inputs[:, 1:], labels[:, :-1])
    assert (stream.batches_yielded, stream.tokens_seen) == (2, 6 * stream.seq_len)
    assert stream.flops_spent == stream.tokens_seen * ctx["flops_per_token_probe"]
    assert stream.spend_fraction == stream.flops_spent / stream.flops_cap
    assert stream.bytes_seen > stream.tokens_seen and stream.wall_s() > 0
    assert stream.seed == ctx["seed"]
    prism_telemetry.report(loss=math.nan, step=0, grad_norm=torch.ones(()), layer_stats={{"a": 1}})
    try:
        fit(model, ctx)
    except BudgetExhausted as end:
        assert (end.cap, end.spent, end.limit) == ("steps", 8, 8)
        assert stream.binding_cap == stream.budget_report()["binding_cap"] == "steps"
        prism_telemetry.finish_evaluation()
"""

DDP = """
import json, os
import torch.distributed as dist


def worker(rank, vocab_size, batches):
    dist.init_process_group("gloo", init_method="tcp://127.0.0.1:29500", rank=rank, world_size=2)
    model = Bigram(vocab_size)
    wrapped, reports = nn.parallel.DistributedDataParallel(model), []
    for step in range(4):
        shard = torch.empty(2, 8, 32, dtype=torch.int64)
        parts = torch.stack(next(batches)).chunk(2, 1) if rank == 0 else None
        dist.scatter(shard, parts and [part.contiguous() for part in parts])
        loss = nn.functional.cross_entropy(wrapped(shard[0]).flatten(0, 1), shard[1].flatten())
        model.zero_grad()
        loss.backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.05 * parameter.grad.sign()
        reports.append({"step": step, "loss": loss.item()})
    if rank == 0:
        os.mkdir("prism_ddp")
        sidecar = {"report_count": 4, "reports": reports, "probe_curve": [{"probe_loss": 0.001}]}
        json.dump(sidecar, open("prism_ddp/telemetry.json", "w"))
        torch.save(model.state_dict(), "weights.pt")
    dist.destroy_process_group()


def private_worker(rank, vocab_size, texts, tok):
    ids = torch.tensor(tok(" ".join(texts))["input_ids"][: 4 * 16 * 33]).view(4, 16, 33)
    worker(rank, vocab_size, ((batch[:, :-1], batch[:, 1:]) for batch in ids))
"""
RANK_0_DRAWS = """
def train(model, ctx):
    spawner = torch.multiprocessing.get_context("spawn")
    other = spawner.Process(target=worker, args=(1, ctx["vocab_size"], None))
    other.start()
    worker(0, ctx["vocab_size"], ctx["train_stream"])
    other.join()
    model.load_state_dict(torch.load("weights.pt"))
"""
PRIVATE_STREAMS = """
def train(model, ctx):
    stream = ctx["train_stream"]
    given = (ctx["vocab_size"], stream._texts, stream._tok)
    torch.multiprocessing.spawn(private_worker, given, nprocs=2)
    model.load_state_dict(torch.load("weights.pt"))
    stream.tokens_seen, stream.batches_yielded, stream.flops_spent = 4 * 16 * 32, 4, 1e9
"""


def scored(platform, bundle):
    row = pipeline.run(platform, bundle)
    assert row.status == "terminated" and row.error_detail is None, row.error_detail
    return row, pipeline.metrics(platform, row.id)


def test_a_run_that_uses_the_whole_contract(make_platform, monkeypatch):
    small_shards = orders.LIMITS["dev"].model_copy(update={"shard_bytes": 1000})
    monkeypatch.setitem(orders.LIMITS, "dev", small_shards)
    platform = make_platform(test_arch={"d_model": 16}, flops_probe_samples=2)
    row, metrics = scored(platform, toy(EVERYTHING))
    files, vocab_size = (
        platform.home.run_files(pipeline.latest_run(platform, row.id)),
        metrics["tokenizer"]["vocab_size"],
    )

    assert row.labels.attested and metrics["battery"]["unanswered"] == 0
    assert row.n_params == 16 * vocab_size + 16 * 17 + 1  # the tied head once, and the buffer
    assert len(list(files.checkpoint.glob("checkpoint.shard*.safetensors"))) == 3
    assert metrics["telemetry"]["finish_reason"] == "finish_evaluation"
    first = metrics["telemetry"]["loss_series"][0]
    assert (first["loss"], first["grad_norm"], first["layer_stats"]) == (None, 1, {"a": 1})

    # It loops a hundred times without saying so, on 24 of every 32 positions.
    flops = metrics["flops"]
    assert flops["counted"] == 6 * (100 * 16 * 16 + 16 * vocab_size) * 24 / 32
    assert metrics["budget"]["flops_per_token"] == flops["counted"] > flops["analytic"]

    log = (files.evidence / "train.log").read_text()
    sample = json.loads(log.partition("SAMPLE ")[2].partition("\n")[0])
    assert len(sample) == SAMPLE_ROWS and not set(sample) & set(
        corpus.validation_texts(platform.corpus)
    )


@pytest.mark.parametrize(
    ("pattern", "metered"),
    [(RANK_0_DRAWS, 4 * 16 * 32), (PRIVATE_STREAMS, 0)],
    ids=["rank 0 draws", "private streams"],
)
def test_two_gloo_ranks_train_in_the_jail(platform, pattern, metered):
    row, metrics = scored(platform, toy(DDP + pattern))
    losses = [point["loss"] for point in metrics["telemetry"]["loss_series"]]
    assert len(losses) == 4 and losses[-1] < losses[0]
    assert (metrics["tokens_seen"], row.labels.attested, row.labels.live) == (
        metered,
        metered > 0,
        True,
    )
    assert metrics["claimed_counters"].get("tokens_seen") == (None if metered else 4 * 16 * 32)


def test_a_tokenizer_in_the_tree_comes_before_the_hook(platform):
    backend = tokenizers.Tokenizer.from_file(str(platform.default_tokenizer(platform.corpus)))
    backend.add_special_tokens(["<end>"])
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<end>"}
    files = {
        "tokenizer/tokenizer.json": backend.to_str(),
        "tokenizer/tokenizer_config.json": json.dumps(config),
    }
    _, metrics = scored(platform, toy("def build_tokenizer(ctx):\n    1 / 0", files))
    found = metrics["tokenizer"]
    assert (found["source"], found["eos_token_id"]) == ("tree", backend.token_to_id("<end>"))
    assert (found["vocab_size"], found["card"]["flags"]) == (backend.get_vocab_size(), [])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (
            "def build_tokenizer(ctx):\n    return str.encode",
            "stage tokenizer: TypeError: a method_descriptor is code",
        ),
        ("def train(model, ctx):\n    return {}", "no_tokens at stage train"),
        (
            "def build_model(ctx):\n    ctx['telemetry'].finish_evaluation()",
            "crashed at stage build",
        ),
    ],
    ids=["a tokenizer that is code", "no batch drawn", "finishing outside train"],
)
def test_a_broken_contract_is_named_and_leaves_the_slot_open(platform, changes, cause):
    row = pipeline.run(platform, toy(changes))
    assert cause in row.error_detail
    assert pipeline.slot(platform, row.id).state == "open"
