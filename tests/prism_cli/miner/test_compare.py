import json
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

from harness.examiner.train.preflight import Preflight
from harness.protocol.report import Flops
from prism_core.errors import PrismError
from prism_core.intake import write_zip
from prism_core.recipe import DEV, LIVE
from prism_resources.home import Home
from prism_resources.settings import Settings
from prism_services.kit import check, compare, real_text
from prism_services.kit.compare import CompareOptions, Contender, sized_recipe
from prism_services.kit.comparison import Side
from prism_services.kit.reach import estimate_reach
from tests.fakes.loopback import serve
from tests.prism_cli.miner.test_offline import SERVER, without
from tests.prism_services.audit.test_sealed import Shards
from tests.support.toys import HONEST, toy

SLOWER = HONEST.replace("0.05 *", "0.005 *")
NOT_IN_TRAIN = SERVER.replace("pandas", "")  # `[train]` brings it, and pyarrow then looks for it


@pytest.fixture
def entry(quick, tmp_path):
    def write(name, changes=""):
        (tmp_path / name).write_bytes(write_zip(toy(changes)))
        return name

    return write


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(compare, "preflight_here", lambda *_: pytest.fail("a model was run"))


@pytest.mark.long
def test_a_tenth_of_the_learning_rate_is_worse_and_an_entry_ties_with_itself(entry, shared):
    size = ("--steps", "30", "--corpus", shared / "data/corpus/train.parquet")
    a, b = entry("a.zip"), entry("b.zip", SLOWER)
    code, lower = without(NOT_IN_TRAIN, "compare", a, b, "--seeds", "3", *size)
    assert (code, lower["verdict"], lower["warnings"]) == (0, "worse", [])
    assert lower["difference"] > lower["interval"][0] > lower["margin"] and lower["better"] == "a"
    assert lower["bits_per_byte"]["a"] < lower["bits_per_byte"]["b"]
    assert len({pair["a"]["bits_per_byte"] for pair in lower["pairs"]}) == 3
    assert {pair[side]["steps"] for pair in lower["pairs"] for side in "ab"} == {30}
    assert "B is worse than A" in Path(lower["plot"]).read_text()
    code, same = without(NOT_IN_TRAIN, "compare", a, a, "--seeds", "2", *size)
    assert (code, same["verdict"], same["interval"], same["better"]) == (0, "tie", [0, 0], None)


@pytest.mark.long
def test_a_run_that_crashes_leaves_the_finished_pairs(miner, entry):
    fragile = (
        "def train(model, ctx):\n    assert ctx['seed'] == 1, 'unlucky'\n    fit(model, ctx)\n"
    )
    arguments = (entry("a.zip"), entry("b.zip", fragile), "--out", "out", "--json")
    report = miner("compare", *arguments, fails=True).json
    assert (report["status"], report["verdict"], len(report["pairs"])) == ("failed", "undecided", 1)
    assert report["reasons"][0].startswith("B: crashed") and "unlucky" in report["reasons"][0]
    assert json.loads(Path("out/comparison.json").read_text()) == report


@pytest.mark.long
def test_neither_trains_until_both_preflights_have_passed(miner, entry):
    broken = entry("b.zip", "def train(model, ctx):\n    raise ValueError('a slip')\n")
    done = miner("compare", entry("a.zip"), broken, "--out", "out", fails=True)
    assert "Reason: B: crashed" in done.out and "a slip" in done.out
    assert not [*Path("out").glob("*-seed-*")]  # each run begins by making its folder


@pytest.mark.parametrize(
    ("error", "status"), [(KeyboardInterrupt(), "unfinished"), (PrismError("no room"), "failed")]
)
def test_an_ended_comparison_prints_and_keeps_its_pairs(miner, entry, monkeypatch, error, status):
    def train(self, seed, logs, progress):
        if seed == 9:
            raise error
        loss = 2 + seed / 100 - 0.1 * (self.label == "B")
        spent = {"steps": 8, "tokens_seen": 64, "spend_fraction": 1, "binding_cap": "flops"}
        return Side(bits_per_byte=loss, wall_s=1, **spent)

    monkeypatch.setattr(Contender, "passes_preflight", lambda *_: True)
    monkeypatch.setattr(Contender, "train", train)
    done = miner("compare", entry("a.zip"), "a.zip", "--seed", 7, "--out", "out", fails=True)
    assert "7 2.0700 1.9700 -0.1000" in " ".join(done.out.split()) and status in done.err
    assert "Only 2 of 3 pairs finished" in done.out and "B is better than A" in done.out
    kept = json.loads(Path("out/comparison.json").read_text())
    assert [pair["seed"] for pair in kept["pairs"]] == [7, 8] and Path(kept["plot"]).exists()


def test_both_zips_are_screened_before_anything_runs(miner, entry, no_training):
    cheat = entry("b.zip", "import prism_telemetry\nprism_telemetry.report = lambda **_: None\n")
    report = miner("compare", entry("a.zip"), cheat, "--json", fails=True).json
    assert (report["status"], report["verdict"], report["pairs"]) == ("rejected", None, [])
    Path("bad.zip").write_text("no archive")
    first, second = miner("compare", "bad.zip", "gone.zip", "--json", fails=True).json["reasons"]
    assert first.startswith("A: ") and second.startswith("B: cannot read gone.zip")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--seeds 0", "--seeds"),
        ("--flops nan", "positive number"),
        ("--flops 0", "positive number"),
        ("--arch d_model=1.5", "'d_model=1.5'"),
        ("--corpus a.zip", "a.zip cannot be read as Parquet"),
        ("--corpus gone.parquet", "gone.parquet"),
        ("--out a.zip", "cannot make the folder"),
        ("--live --no-jail", "does not take --no-jail"),
    ],
)
def test_bad_options_are_named(miner, entry, no_training, options, words):
    assert words in miner("compare", entry("a.zip"), "a.zip", *options.split(), fails=True).err


@pytest.mark.skipif(any(Path("/dev").glob("nvidia[0-9]*")), reason="there is a GPU here")
def test_whole_live_runs_are_not_started_on_a_cpu(miner, entry, no_training):
    assert "give --steps" in miner("compare", entry("a.zip"), "a.zip", "--live", fails=True).err


def test_the_base_install_names_the_extra(miner, entry, monkeypatch):
    monkeypatch.setattr(check, "TRAIN_EXTRA", ("absent_library",))
    assert "[train]" in miner("compare", entry("a.zip"), "a.zip", fails=True).err


def test_the_flops_follow_the_steps_unless_they_are_given():
    def sized(profile="dev", **options):
        settings = Settings().model_copy(update={"profile": profile})
        recipe = sized_recipe(settings, CompareOptions(seeds=[1], **options))
        return recipe.max_train_steps, recipe.train_flops_cap, recipe.seq_len, recipe.min_params

    assert sized(steps=50) == (50, 1.75e11, 128, 0)
    assert sized(steps=50, flops=1e12, context=64) == (50, 1e12, 64, 0)
    assert sized("live", steps=200) == (200, 3e16, 512, 850_000_000)
    assert sized("live", arch={"n_layer": 2}) == (20_000, 3e18, 512, 0)


@pytest.fixture
def shard(monkeypatch, dev_corpus, tmp_path):
    """Serves a shard on loopback, in place of the live recipe's."""
    pq.write_table(pq.read_table(dev_corpus), path := tmp_path / "shard", row_group_size=100)
    server, origin = serve(Shards, files={"/shard": path.read_bytes()}, sent=0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    url = f"{origin.rstrip('/')}/shard"
    monkeypatch.setattr(real_text, "LIVE", LIVE.model_copy(update={"dataset_url": url}))
    monkeypatch.setattr(real_text, "SAMPLE_ROWS", 400)
    yield server
    server.shutdown()


def test_the_text_is_the_live_shards_first_rows_fetched_once(
    miner, entry, shard, monkeypatch, dev_corpus, tmp_path
):
    monkeypatch.delenv("PRISM_DATASET_PATH")
    monkeypatch.setenv("PRISM_HOME", str(tmp_path / "fresh"))
    monkeypatch.setattr(Contender, "passes_preflight", lambda *_: False)
    size = miner("compare", entry("a.zip"), "a.zip", "--json", fails=True).json["size"]
    first = pq.read_table(dev_corpus)["text"].to_pylist()[:400]
    assert pq.read_table(size["corpus"])["text"].to_pylist() == first
    assert 0 < shard.sent < len(shard.files.pop("/shard"))
    assert miner("compare", "a.zip", "a.zip", "--json", fails=True).json["size"] == size


def test_a_failed_download_names_the_way_out_and_leaves_no_file(shard, tmp_path):
    shard.files["/shard"] = b"<html>Sign in to this network</html>"
    home = Home(Settings(home=tmp_path / "fresh"))
    with pytest.raises(PrismError, match=r"cannot download real text .* --corpus"):
        real_text.live_sample(home, lambda _: None)
    assert not [*home.root.rglob("*.parquet")]


def preflight(recipe, rows, cost, *, passes=1, unread=0):
    tokens = 2 * rows * recipe.seq_len
    budget = SimpleNamespace(
        steps=2, tokens_seen=tokens, tokens_passed=passes * tokens, flops_per_token=cost
    )
    flops = Flops(
        floor=cost, analytic=0, counted=None, estimator="counted", analytic_gap_exceeded=False
    )
    report = SimpleNamespace(budget=budget, flops=flops, n_params=cost / 6, gpu_type="")
    trained = SimpleNamespace(report=report, row_length=recipe.seq_len)
    return Preflight(trained=trained, unread_elements=unread)


def test_the_reach_of_the_live_reference_is_what_was_measured_on_a_pod():
    cost = 6_053_806_080
    [small] = estimate_reach(preflight(LIVE, 8, cost), LIVE)
    assert (small.binding_cap, small.steps, small.rows_needed) == ("steps", 20_000, 49)
    assert "16.5%" in small.summary and "on a CPU" in small.summary
    [whole] = estimate_reach(preflight(LIVE, 49, cost), LIVE)
    assert (whole.binding_cap, whole.spend_fraction) == ("flops", pytest.approx(1))
    [twice] = estimate_reach(preflight(LIVE, 8, cost, passes=2), LIVE)
    [tables] = estimate_reach(preflight(LIVE, 8, cost, unread=cost / 24), LIVE)
    shares = twice.spend_fraction, tables.spend_fraction
    assert shares == pytest.approx((2 * small.spend_fraction, 0.75 * small.spend_fraction))


def test_a_dev_preflight_only_assumes_a_live_figure():
    for rows, there in ((DEV.batch_size, LIVE.batch_size), (30, 30)):
        dev, live = estimate_reach(preflight(DEV, rows, 1e6), DEV)
        assert (dev.basis, live.basis, live.tokens_per_draw) == ("measured", "assumed", there * 512)
    assert estimate_reach(Preflight(), DEV) == []


@pytest.mark.long
def test_check_foresees_the_share_that_a_run_spends(miner, entry):
    dev, _ = miner("check", entry("a.zip"), "--json").json["reach"]
    spent = miner("run", "a.zip", "--groups", "g2", "--json").json["budget"]
    assert dev["binding_cap"] == spent["binding_cap"] == "steps"
    assert dev["spend_fraction"] == pytest.approx(spent["spend_fraction"])
