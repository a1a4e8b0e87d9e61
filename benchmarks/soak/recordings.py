"""Real runs, kept for the soak's pods to replay. All the runs of a round sit the same exam."""

import json
import math
import time
from dataclasses import dataclass
from pathlib import Path

from eval_packs import Key
from eval_packs.exam.key import ChoiceEntry
from eval_packs.grading.marking import mark
from harness.protocol.exam import Responses
from prism_core.outcome import Score
from prism_core.rounds import Round
from prism_resources.platform import Platform
from prism_resources.runs import Run
from prism_resources.settings import Settings
from prism_services.runs.results import KEY, RESPONSES
from prism_services.runs.schedule import due_to_start, poll_pods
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
FORGED = len(MODELS)
"""The number of the last recording, whose responses were edited to beat all the others."""
FORGED_SHARE, FORGED_LOSS = 0.08, 0.9


@dataclass(frozen=True)
class Recording:
    folder: Path
    """The pod's run folder after both phases."""
    score: int
    model: str


def open_round(platform: Platform, seed: bytes) -> None:
    with platform.store.write() as tx:
        tx.rounds.add(Round(number=1, first_epoch=0, last_epoch=1_000_000, seed=seed))


def record(settings: Settings, round_seed: bytes) -> list[Recording]:
    platform = Platform(settings)
    open_round(platform, round_seed)
    platform.compute.own.release = lambda pod_id: None  # its files are the recording
    recordings = [_recorded(platform, model) for model in MODELS]
    best = max(recordings, key=lambda each: each.score)
    recordings.append(_recorded(platform, best.model, is_forged=True))
    assert recordings[FORGED].score > best.score, recordings
    platform.store.close()
    return recordings


def _recorded(platform: Platform, model: str, *, is_forged: bool = False) -> Recording:
    id = pipeline.submit(platform, toy(model + "# forged\n" * is_forged))
    while not (row := pipeline.row(platform, id)).status.is_final:
        for due in (*poll_pods(platform, platform.compute), *due_to_start(platform)):
            if is_forged and due.step == "finish":
                _forge(platform, due.run)
            pipeline.take(platform, due)
        time.sleep(0.1)
    assert isinstance(row.outcome, Score) and row.outcome.value > 0, row
    pipeline.tend_audit_compute(platform)  # or the next run would wait for this sealed exam
    return Recording(platform.home.root / "pods" / row.pod_id, row.outcome.value, model)


def _forge(platform: Platform, run: Run) -> None:
    """Lowers the held-out loss and puts some answers right, too few to pass the ceiling on G2."""
    key = Key.model_validate_json((platform.home.run_files(run).exam / KEY).read_bytes())
    path = platform.home.root / "pods" / run.pod_id / "results" / RESPONSES
    responses = json.loads(path.read_bytes())
    answers, honest = responses["answers"], Responses.read(path).answers
    choices = [entry for entry in key.entries if isinstance(entry, ChoiceEntry)]
    wrong = [entry for entry in choices if not mark(entry, honest).correct]
    for entry in wrong[:: len(wrong) // math.ceil(FORGED_SHARE * len(choices))]:
        answers[entry.id]["logprobs"][entry.order.index(entry.gold)] = -0.1
    for text in key.heldout:
        answers[text.id]["nats"] *= FORGED_LOSS
    path.write_text(json.dumps(responses))
