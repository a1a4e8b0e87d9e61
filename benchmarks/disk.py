"""The most that a pod holds on disk for the dense reference at 975M parameters, with G6's curve.

The real harness takes every snapshot. The entry draws its batches and computes nothing. The corpus
is counted at what the `live` order sets aside for it. This needs 27 GB of disk and 8 GB of memory.
"""

import tempfile
from pathlib import Path

from benchmarks.comparison import Comparison
from prism_core.intake import DEV_PIN_ID, Bundle, new_files_patch
from prism_core.recipe import LIVE
from prism_core.rounds import throwaway_round
from prism_examples import example_files
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from prism_services.runs import orders
from prism_services.runs.driver import attended_pod

IDLE = """
from nemo_automodel.components.models.reference.transformer import build_dense

def build_model(ctx):
    return build_dense({**ctx, "vocab_size": 50_257})

def train(model, ctx):
    for _ in ctx["train_stream"]:
        pass
"""
STEPS = 1000


def measure() -> list[Comparison]:
    patch = new_files_patch(example_files("dense") | {"idle.py": IDLE})
    bundle = Bundle(pin_id=DEV_PIN_ID, patch=patch, prism_toml='entry = "idle.py"')
    with tempfile.TemporaryDirectory() as home:
        platform = Platform(Settings(home=Path(home)))
        subject = orders.training_subject(platform, bundle)
        terms = {"max_params": LIVE.max_params, "batch_size": 1, "train_hours_cap": 1}
        terms |= {"train_flops_cap": STEPS * subject.plan.seq_len * 6e9, "max_train_steps": STEPS}
        changes = {"exam_precision": LIVE.exam_precision, "preflight": False}
        subject = subject.model_copy(
            update={**changes, "plan": subject.plan.model_copy(update=terms)}
        )
        order = orders.make_order(platform, subject, throwaway_round(), bundle.submission_id)
        timeouts = order.timeouts.model_copy(update={"checkpoint_s": LIVE.checkpoint_timeout_s})
        order = order.model_copy(update={"timeouts": timeouts})
        with (
            orders.staged_inputs(platform, order, bundle) as inputs,
            attended_pod(
                platform.settings, platform.compute.local("evals"), inputs, lambda _: None
            ) as pod,
        ):
            n_params = pod.train().n_params
            shards = list(platform.home.root.rglob("*.safetensors"))
            written, copies = sum(p.stat().st_size for p in shards), len({p.parent for p in shards})
    corpus_bytes = orders.CORPUS_COPIES * LIVE.dataset_len_bytes
    return [
        Comparison(
            work=f"{copies} copies of {n_params:,} parameters, and the corpus",
            unit="GB",
            ours=(written + corpus_bytes) / 1e9,
            baseline=(copies * 4 * n_params + corpus_bytes) / 1e9,
            against="every copy in float32",
        )
    ]
