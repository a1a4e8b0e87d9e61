"""How far the ceiling on G2 lies above public models, and above rules that know no answer.

Each model takes 200 rows of each benchmark under PRISM_TEST_DATA, and its loss is measured on 40
held-out Wikipedia articles. Set PRISM_BENCH_CEILING_MODELS to a comma-separated list for others.
"""

import os
import tempfile
from pathlib import Path
from statistics import fmean

import pyarrow.parquet

from benchmarks.blind_rules import blind_right
from benchmarks.comparison import Comparison
from eval_packs import Battery, build_pack, draw_exam, grade
from prism_core.recipe import LIVE
from prism_core.scoring.ceiling import ceiling_at
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from prism_services.operations.examine import staged_pretrained
from prism_services.runs.driver import attended_pod
from prism_services.runs.orders import HELDOUT_CHARS

DATA = Path(os.environ.get("PRISM_TEST_DATA", "../shared"), "data")
MODELS = "distilbert/distilgpt2,openai-community/gpt2,HuggingFaceTB/SmolLM2-135M-Instruct"
ROWS, ARTICLES = 200, 40


def measure() -> list[Comparison]:
    articles = pyarrow.parquet.read_table(DATA / "corpus/heldout.parquet")["text"].to_pylist()
    with tempfile.TemporaryDirectory() as scratch:
        source, out = DATA / "benchmarks", Path(scratch, "pack")
        pack = build_pack(out, tier="public", source_dir=source, groups=["g2"], rows=ROWS)
        exam, key = draw_exam(
            pack,
            seed=bytes(32),
            battery=Battery.sized("live", groups=("g2",), mirrors=False),
            heldout=[text[:HELDOUT_CHARS] for text in articles[:ARTICLES]],
        )
        results = {"answer-blind rules": (8.0, fmean(blind_right(exam, key).values()) / ROWS)}
        platform = Platform(Settings(home=Path(scratch, "home")))
        for name in os.environ.get("PRISM_BENCH_CEILING_MODELS", MODELS).split(","):
            with (
                staged_pretrained(platform, name) as (inputs, _),
                attended_pod(platform.settings, platform.compute.own, inputs, len) as pod,
            ):
                grades = grade(key, pod.run_exam(exam))
            accuracy = fmean(metric.value for metric in grades.metrics.values())
            results[name] = (grades.heldout.bits_per_byte, accuracy)
    return [
        Comparison(
            work=f"the ceiling at {loss:.3f} bits a byte",
            unit="points",
            ours=100 * ceiling_at(LIVE.g2_ceiling, loss),
            baseline=100 * accuracy,
            against=name,
        )
        for name, (loss, accuracy) in results.items()
    ]
