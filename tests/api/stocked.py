"""A store with a scored run, graded with no model."""

import json

from eval_packs.grading.metrics import Metric
from eval_packs.groups.contamination import MirrorPair
from prism_core.lifecycle import Status
from prism_core.outcome import Score
from prism_core.submission import Labels
from prism_services.foundations.rounds import observe_chain
from prism_services.intake.accept import accept
from tests.api.client import MINER
from tests.prism_core.intake.samples import BUNDLE
from tests.support.rows import store_metrics

ID, PACK, PIQA = BUNDLE.submission_id, "9a" * 32, "org.g2.piqa_acc"
DRAWN = Metric(value=0.5, clusters={"drawn#0": 1.0, "drawn#1": 0.0})
TWIN = Metric(value=1.0, clusters={"twin#0": 1.0})
ITEMS = [{"group": group, "prompt": "secret prompt", "gold": 1} for group in ("g2", "g3", "g2")]
TRACES = {"caps": {}, "truncated": False, "n_items": 3, "bytes_approx": 150, "items": ITEMS}
PATH_TO_SCORE = ("llm_review", "provisioning", "running", "scoring", "terminated")


def add_measured(platform, *, tier="private", for_one_round=True):
    observe_chain(platform, platform.chain)
    accept(platform, platform.chain, BUNDLE, hotkey=MINER.hotkey, label="one")
    mirror = MirrorPair(group="g2", metric=PIQA, public=TWIN, mirror=DRAWN)
    battery = {"metrics": {PIQA: DRAWN.model_dump()}, "mirrors": [mirror.model_dump()]}
    battery["asked"] = {"g2_tasks": ["piqa"]}
    with platform.store.write() as tx:
        round = tx.rounds.current().number
        tx.rounds.adopt_pack(PACK, tier, round if for_one_round else None)
        run = tx.runs.open(ID, backend="local", order="{}", launch_round=round)
        ended = {"state": "harvested", "released_at_ms": run.started_at_ms + 1_800_000}
        run = tx.runs.update(run.id, round=round, pack_digest=PACK, **ended)
        store_metrics(tx, run.id, {"eval_tier": tier, "battery": battery})
        for status in PATH_TO_SCORE:
            tx.submissions.move(ID, Status(status))
        tx.submissions.update(ID, bpb=3.0, arch_id=tx.architectures.register("d1" * 32, ID))
        tx.scores.record(ID, Score(7), mode="benchmarks", labels=Labels(profile="dev"))
    path = platform.home.run_files(run).traces
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(TRACES))
    return run


def end_round(platform):
    """For a platform whose rounds last one epoch."""
    platform.chain.advance()
    observe_chain(platform, platform.chain)
