"""The dense reference against the one that release 317aa86 shipped, on real text, by seed.

Both go through the real harness under the dev recipe. The baseline is read from git's history.
"""

import io
import statistics
import subprocess
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.comparison import Comparison
from eval_packs import Battery, build_pack, draw_exam
from prism_core.intake import DEV_PIN_ID, Bundle, new_files_patch
from prism_core.rounds import throwaway_round
from prism_examples import example_bundle
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from prism_services.operations.hand_run import HandRun, OutputFolder, run_by_hand
from prism_services.runs.driver import attended_pod
from prism_services.runs.orders import heldout_texts, make_order, staged_inputs, training_subject
from tests.conftest import ROOT, SHARED

RELEASE = "317aa86"
SEEDS = (11, 12, 13)
AGAINST = "AdamW on 16 rows a step"


def measure() -> list[Comparison]:
    ours = example_bundle("dense", DEV_PIN_ID)
    earlier = replace(ours, patch=new_files_patch(_released_files()))
    with tempfile.TemporaryDirectory() as home:
        pairs = [[_run(Path(home), bundle, seed) for bundle in (ours, earlier)] for seed in SEEDS]
    losses = [[run.metrics.bits_per_byte for run in pair] for pair in pairs]
    figures = [
        *(
            (f"held-out loss, seed {n}", "bits a byte", *x)
            for n, x in zip(SEEDS, losses, strict=True)
        ),
        ("held-out loss, mean", "bits a byte", *map(statistics.fmean, zip(*losses, strict=True))),
        ("FLOPs spent", "of the cap", *(run.budget["spend_fraction"] for run in pairs[0])),
    ]
    return [
        Comparison(work=work, unit=unit, ours=new, baseline=old, against=AGAINST)
        for work, unit, new, old in figures
    ]


def _released_files() -> dict[str, str]:
    command = ["git", "archive", RELEASE, "examples/common", "examples/dense"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        sources = [each for each in tar if each.name.endswith(".py")]
        return {
            each.name.split("/", 2)[2]: tar.extractfile(each).read().decode() for each in sources
        }


def _run(home: Path, bundle: Bundle, seed: int) -> HandRun:
    corpus = SHARED / "data/corpus/train.parquet"
    platform = Platform(
        Settings(
            home=home,
            dataset_path=corpus,
            seed_override=seed,
            eval_groups="g2",
            test_skip_preflight=True,
        )
    )
    order = make_order(platform, training_subject(platform, bundle), throwaway_round(), "reference")
    pack, battery = build_pack(home / "pack", tier="public_dev"), Battery.sized("dev", groups=())
    exam, key = draw_exam(pack, seed=bytes(32), battery=battery, heldout=heldout_texts(order))
    with (
        staged_inputs(platform, order, bundle) as inputs,
        attended_pod(
            platform.settings, platform.compute.local("evals"), inputs, lambda _: None
        ) as pod,
    ):
        return run_by_hand(pod, order, exam, key, OutputFolder(home))
