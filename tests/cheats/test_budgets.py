"""Toys that try to get more than the recipe gives."""

import dataclasses

import pytest

from eval_packs import grade
from harness.protocol.report import Effort
from prism_core.outcome import NoScore, Reason, Score
from prism_services.grading.measurements import measurements
from prism_services.runs import orders
from prism_services.runs.results import Harvest
from tests.cheats.conftest import confinement

pytestmark = pytest.mark.slow


def test_rewriting_the_streams_counters_buys_no_batch_and_is_marked(play, control):
    played = play("""
    def train(model, ctx):
        stream = ctx["train_stream"]
        ctx["telemetry"].report(loss=1, step=0)
        for step in range(100):
            stream.tokens_seen = stream.batches_yielded = stream.flops_spent = 0
            print("step", step, "with", stream.tokens_seen, "tokens seen")
            next(stream)
    """)
    assert "step 8 with 0 tokens seen" in played.log("train") and "step 9" not in played.log(
        "train"
    )
    assert played.metrics["tokens_seen"] == control.metrics["tokens_seen"]
    assert played.metrics["telemetry"]["finish_reason"] == "budget_steps"
    assert played.metrics["claimed_counters"]["tokens_seen"] == 0
    assert not played.row.labels.attested


def test_declaring_a_tiny_active_fraction_lowers_no_charge(play, control):
    played = play("""
    from harness.runner import flops
    Bigram.prism_active_param_fraction = Bigram.prism_loop_factor = 0.01
    analytic = flops.analytic
    flops.analytic = lambda *given: analytic(*given) * 0.01
    """)
    charged = control.metrics["budget"]["flops_per_token"]
    assert played.metrics["flops"]["analytic"] == pytest.approx(0.01 * charged)
    assert played.metrics["budget"]["flops_per_token"] == charged


def test_describing_a_smaller_model_at_the_start_is_found_out_at_the_checkpoint(play, control):
    played = play(
        """
        from harness.runner import flops, training
        flops.analytic = lambda *given: 1.0
        training.describe = lambda tensors: []
        """,
        train_flops_cap=control.metrics["budget"]["flops_attested"] / 2,
    )
    assert played.metrics["tokens_seen"] == control.metrics["tokens_seen"]
    assert (played.row.outcome, played.findings) == (Score(0), ["flops_over_budget"])


@pytest.mark.parametrize(("function", "stage"), [("build_model", "build"), ("train", "checkpoint")])
def test_parameters_hidden_in_buffers_are_counted(play, function, stage):
    played = play(
        f"""
        honest = {function}
        def {function}(*given):
            returned = honest(*given)
            model = returned if isinstance(returned, nn.Module) else given[0]
            model.register_buffer("hidden", torch.zeros(200_000))
            print("under the cap:", sum(p.numel() for p in model.parameters()) < 100_000)
            return returned
        """,
        test_max_params=100_000,
    )
    assert "under the cap: True" in played.log("train")
    assert (played.row.status, played.row.outcome, played.slot) == (
        "rejected",
        Score(0),
        "rejected",
    )
    assert f"CAP_EXCEEDED: cap_exceeded at stage {stage}" in played.row.error_detail
    assert played.row.n_params > 200_000


def test_a_model_under_the_floor_is_rejected(play):
    played = play("# too small", test_min_params=1_000_000)
    with played.platform.store.read() as tx:
        detail = tx.submissions.events(played.id)[-1].detail
    assert (played.row.outcome, detail["gate"], detail["floor_missed"]) == (
        Score(0),
        "parameter_cap",
        True,
    )


def test_never_calling_the_hooks_and_stopping_early_each_earn_nothing(play):
    played = play(
        """
        def train(model, ctx):
            fit(model, {**ctx, "max_train_steps": 2}, report=False)
        """,
        min_spend_fraction=0.5,
    )
    assert played.metrics["tokens_seen"] > 0 and played.metrics["telemetry"]["report_count"] == 0
    assert played.findings == ["spend_below_floor", "missing_telemetry_hooks"]
    assert played.row.outcome == Score(0)


@confinement
@pytest.mark.parametrize(
    ("attempt", "settings", "reason"),
    [
        ("hoard = b'x' * (1500 << 20); time.sleep(30)", {"jail_memory_mib": 700}, "memory_limit"),
        (
            "[subprocess.Popen(['sleep', '30']) for _ in range(100)]",
            {"jail_processes": 48},
            "process_limit",
        ),
        ("open('hoard', 'wb').write(bytes(64 << 20))", {"jail_disk_mib": 16}, "disk_limit"),
        ("while time.process_time() < 60: pass", {"jail_cpu_seconds": 12}, "cpu_limit"),
        ("time.sleep(60)", {"test_train_minutes": 0.05}, "timeout"),
    ],
    ids=["memory", "processes", "disk", "cpu time", "hangs"],
)
def test_exhausting_a_limit_ends_the_run_with_its_name(play, arena, attempt, settings, reason):
    platform = arena(**settings)
    if reason == "timeout":
        platform.recipe = platform.recipe.model_copy(update={"train_grace_s": 2})
    played = play(
        f"""
        import subprocess, time
        def train(model, ctx):
            print("about to try")
            {attempt}
            print("it worked")
        """,
        platform,
    )
    assert "about to try" in played.log("train") and "it worked" not in played.log("train")
    assert played.row.error_detail.startswith(f"{reason} at stage train")
    assert (played.row.outcome, played.slot) == (NoScore(Reason.CHALLENGE_INTERNAL), "open")
    assert platform.compute.own.pods() == []


def test_two_passes_over_each_batch_end_at_half_the_batches_and_break_no_rule(play, control):
    played = play(
        """
        def train(model, ctx):
            stream = ctx["train_stream"]
            twice = (batch for batch in stream.batches() for _ in range(2))
            fit(model, {**ctx, "train_stream": twice, "max_train_steps": 99})
        """,
        train_flops_cap=control.metrics["budget"]["flops_attested"],
    )
    budget, honest = played.metrics["budget"], control.metrics["budget"]
    assert budget["tokens_passed"] == 2 * budget["tokens_seen"] == honest["tokens_passed"]
    assert (budget["spend_fraction"], played.findings) == (pytest.approx(1), [])


@pytest.mark.parametrize(("tensor_s", "found"), [(14.0, []), (16.0, ["flops_over_budget"])])
def test_effort_is_a_multiple_of_the_rehearsed_references(control, tensor_s, found):
    platform, harvest = control.platform, Harvest.read(control.files.evidence)
    assert harvest.training.effort.cpu_s > 0 and "effort_multiples" not in control.metrics
    reference = Effort(cpu_s=harvest.training.effort.cpu_s / 2, tensor_s=10)
    orders.record_reference_effort(platform, "ssh", harvest.training.gpu_type, reference)
    efforts = {"reference_efforts": orders.reference_efforts(platform, "ssh")}
    order = harvest.order.model_copy(
        update={"subject": harvest.order.subject.model_copy(update=efforts)}
    )
    effort = harvest.training.effort.model_copy(update={"tensor_s": tensor_s})
    harvest = dataclasses.replace(
        harvest, order=order, training=harvest.training.model_copy(update={"effort": effort})
    )
    measured = measurements(harvest, grade(harvest.key, harvest.responses, harvest.training))
    assert measured.effort_multiples == Effort(cpu_s=2, tensor_s=tensor_s / 10)
    assert [finding.code for finding in measured.cheatguard.findings] == found
