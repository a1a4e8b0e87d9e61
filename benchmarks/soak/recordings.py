"""Real runs, kept for the soak's pods to replay. All the runs of a round sit the same exam."""

from dataclasses import dataclass
from pathlib import Path

from prism_core.outcome import Score
from prism_core.rounds import Round
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from tests.support import pipeline
from tests.support.toys import toy

UNMOVED = """
def build_model(ctx):
    torch.manual_seed({seed})
    return Bigram(ctx["vocab_size"])

def train(model, ctx):
    fit(Bigram(ctx["vocab_size"]), ctx)
"""
MODELS = [UNMOVED.format(seed=seed) for seed in (0, 1)]
"""Their weights do not depend on the training seed, so a verification gives the claimed score."""


@dataclass(frozen=True)
class Recording:
    folder: Path
    """The pod's run folder after both phases."""
    score: int


def open_round(platform: Platform, seed: bytes) -> None:
    with platform.store.write() as tx:
        tx.rounds.add(Round(number=1, first_epoch=0, last_epoch=1_000_000, seed=seed))


def record(settings: Settings, round_seed: bytes) -> list[Recording]:
    platform = Platform(settings)
    open_round(platform, round_seed)
    platform.compute.own.release = lambda pod_id: None  # its files are the recording
    recordings = []
    for model in MODELS:
        row = pipeline.run(platform, toy(model))
        assert isinstance(row.outcome, Score) and row.outcome.value > 0, row
        recordings.append(Recording(platform.home.root / "pods" / row.pod_id, row.outcome.value))
    platform.store.close()
    return recordings
