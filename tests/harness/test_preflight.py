"""The run in miniature that comes before training."""

import contextlib
from types import SimpleNamespace

import pytest

from harness.examiner.session import ahead
from tests.support import pipeline
from tests.support.toys import toy

pytestmark = pytest.mark.slow

LEAVES_TRACES = """
import os

def train(model, ctx):
    print("found:", os.listdir("."), torch.rand(()).item())
    open("left-behind", "w").close()
    fit(model, ctx)
"""


def test_it_leaves_no_trace_on_the_real_run(make_platform, tmp_path):
    def outcome(name, **settings):
        platform = make_platform(home=tmp_path / name, **settings)
        row = pipeline.run(platform, toy(LEAVES_TRACES))
        log = platform.home.run_files(pipeline.latest_run(platform, row.id)).evidence / "train.log"
        metrics = pipeline.metrics(platform, row.id)
        spent = {key: value for key, value in metrics["budget"].items() if key != "wall_s"}
        return metrics["checkpoint_sha256"], spent, log.read_text()

    assert outcome("with", test_skip_preflight=False) == outcome("without")


def test_weights_that_would_not_load_end_the_run_before_training_with_the_slot_open(make_platform):
    growing = """
    def train(model, ctx):
        model.late = nn.Linear(2, 2)
        optimizer = torch.optim.SGD(model.parameters())
        for step, _ in enumerate(ctx["train_stream"]):
            print("step", step)
            optimizer.step()
    """
    platform = make_platform(test_skip_preflight=False)
    row = pipeline.run(platform, toy(growing))
    assert "late.weight" in row.error_detail and "stage rebuild" in row.error_detail
    log = platform.home.run_files(pipeline.latest_run(platform, row.id)).evidence / "train.log"
    assert "step 0" in log.read_text() and "step 1" not in log.read_text()
    assert (pipeline.slot(platform, row.id).state, row.retry_count) == ("open", 0)


def test_a_process_that_draws_must_say_whose_weights_it_trains(platform):
    forking = """
    def train(model, ctx):
        worker = torch.multiprocessing.Process(target=fit, args=(model, ctx))
        worker.start()
        worker.join()
    """
    assert "stream.follow(model)" in pipeline.run(platform, toy(forking)).error_detail


def test_code_that_counts_on_a_long_run_is_not_failed_by_the_short_one(make_platform):
    averaging = """
    def train(model, ctx):
        optimizer, late_steps = torch.optim.SGD(model.parameters()), 0
        for step, _ in enumerate(ctx["train_stream"].batches()):
            optimizer.step()
            ctx["telemetry"].report(loss=1, step=step)
            late_steps += step > 5
        return {"share": 1 / late_steps}
    """
    platform = make_platform(test_skip_preflight=False)
    row = pipeline.run(platform, toy(averaging))
    assert pipeline.metrics(platform, row.id)["train_metrics"] == {"share": 0.5}


@pytest.mark.parametrize("kind", ["bubblewrap", "none"])
def test_a_jail_that_is_started_ahead_ends_after_its_use_or_else_with_the_phase(kind):
    log, order = [], SimpleNamespace(jail=kind)

    @contextlib.contextmanager
    def jail(name):
        log.append(f"start {name}")
        try:
            yield name
        finally:
            log.append(f"end {name}")

    with contextlib.ExitStack() as phase:
        used, _ = (ahead(phase, order, jail(name)) for name in ("used", "unused"))
        log.append("other work")
        with used as session:
            assert session == "used"
    early = ["start used", "start unused", "other work", "end used", "end unused"]
    assert log == (early if kind == "bubblewrap" else ["other work", "start used", "end used"])
