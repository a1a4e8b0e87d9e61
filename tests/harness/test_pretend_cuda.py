"""The runner and the references on a device that is not the CPU, as far as a CPU can show it."""

import re
import shutil
import subprocess
import sys

import pytest

from eval_packs import Battery, build_pack, draw_exam
from eval_packs.exam.drawing import Abridgement, abridge
from prism_core.intake import DEV_PIN_ID, Bundle, new_files_patch
from prism_core.rounds import throwaway_round
from prism_examples import example_files
from prism_services.operations.hand_run import OutputFolder, run_by_hand
from prism_services.runs.driver import JobFailed, attended_pod
from prism_services.runs.orders import heldout_texts, make_order, staged_inputs, training_subject
from tests.conftest import ROOT
from tests.fakes import pretend_cuda
from tests.support.toys import toy

pytestmark = pytest.mark.slow

WATCHED_REFERENCE = """
import pretend_cuda, torch
from nemo_automodel.components.models.{name} import entry

build_model = entry.build_model

def train(model, ctx):
    [device] = torch.overrides._get_current_function_mode_stack()
    before, metrics = device.waits, entry.train(model, ctx)
    print("WAITS", device.waits - before)
    assert all(block._compiled_call_impl for block in model.blocks)
    return metrics
"""


def run_on_it(platform, bundle, tmp_path):
    order = make_order(platform, training_subject(platform, bundle), throwaway_round(), "pretend")
    pack, battery = build_pack(tmp_path / "pack", tier="public_dev"), Battery.sized("dev")
    drawn = draw_exam(pack, seed=bytes(32), battery=battery, heldout=heldout_texts(order))
    exam, key = abridge(*drawn, Abridgement(items=1, texts=2))
    with staged_inputs(platform, order, bundle) as inputs:
        inputs.dependencies.mkdir()
        shutil.copy(pretend_cuda.__file__, inputs.dependencies)
        (inputs.dependencies / "a.pth").write_text("import pretend_cuda; pretend_cuda.install()\n")
        with attended_pod(
            platform.settings, platform.compute.local("evals"), inputs, lambda _: None
        ) as pod:
            return run_by_hand(pod, order, exam, key, OutputFolder(tmp_path))


@pytest.mark.parametrize("name", ["dense", pytest.param("hybrid", marks=pytest.mark.long)])
def test_a_reference_trains_and_answers_every_group_on_it(make_platform, tmp_path, name):
    files = example_files(name) | {"watched.py": WATCHED_REFERENCE.format(name=name)}
    bundle = Bundle(
        pin_id=DEV_PIN_ID, patch=new_files_patch(files), prism_toml='entry="watched.py"'
    )
    platform = make_platform(
        eval_groups=None, max_train_steps=40, train_flops_cap=4e9, test_skip_preflight=False
    )
    run = run_on_it(platform, bundle, tmp_path)
    training = run.harvest.training
    assert (training.gpu_type, run.exam_fault) == (pretend_cuda.NAME, None)
    assert run.training_notes.warnings == [] and run.harvest.responses.causality.finding() is None
    assert training.telemetry.report_count == training.budget.steps > 20
    assert training.budget.spend_fraction > 0.99
    assert int(re.search(r"WAITS (\d+)", (tmp_path / "train.log").read_text())[1]) <= 4


def test_a_tensor_left_on_the_cpu_stops_the_preflight(make_platform, tmp_path):
    forgetful = """
    class Forgetful(Bigram):
        def forward(self, ids):
            logits = super().forward(ids)
            return logits if self.training else logits + torch.zeros(logits.size(-1))

    def build_model(ctx):
        return Forgetful(ctx["vocab_size"])
    """
    platform = make_platform(test_skip_preflight=False, flops_probe_samples=1)
    with pytest.raises(JobFailed, match=re.compile("stage preflight.*same device", re.DOTALL)):
        run_on_it(platform, toy(forgetful), tmp_path)
    assert "could not be counted" not in (tmp_path / "train.log").read_text()


def test_a_large_model_that_is_never_moved_does_not_train_on_the_cpu(make_platform, tmp_path):
    unmoved = """
    from harness.runner import training
    training.STAYS_ON_CPU_PARAMS = 0

    def train(model, ctx):
        optimizer = torch.optim.SGD(model.parameters())
        for ids, _ in ctx["train_stream"]:
            model(ids).sum().backward()
            optimizer.step()
    """
    with pytest.raises(JobFailed, match="the GPU was never used"):
        run_on_it(make_platform(test_skip_preflight=False), toy(unmoved), tmp_path)


def test_the_proof_multiplies_on_each_gpu_and_notices_one_that_only_counts():
    def proof(set_up):
        code = f"import torch; from tests.fakes import pretend_cuda as p; {set_up}\n"
        code += "from harness.doctor.attempts import multiply; print(list(multiply())[1:])"
        return subprocess.run(
            [sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True
        )

    assert proof("p.install()").stdout == f"['{pretend_cuda.NAME}']\n"
    only_counts = proof("torch.cuda.device_count = lambda: 1")
    assert only_counts.returncode == 1 and "CUDA" in only_counts.stderr
