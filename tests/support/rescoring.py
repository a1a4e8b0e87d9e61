"""Mended packs, stored runs, and a platform that may use nothing but its store."""

import copy

import pytest

from eval_packs import Pack
from eval_packs.pack.files import Contents, write_pack
from eval_packs.pack.tasks import tasks_in
from prism_core.lifecycle import Status
from prism_core.review import Verdict
from prism_resources.platform import Platform
from tests.support.rows import add_row, store_metrics

CLEAN = Verdict(verdict="clean", rationale="", reviewer="test")


class Offline(Platform):
    compute = audit_compute = reviewer = pin = corpus = chain = property(
        lambda _: pytest.fail("this may use nothing but the store and the evidence")
    )


def offline(platform):
    twin = copy.copy(platform)
    twin.__class__ = Offline
    return twin


def mend(pack, out, changes):
    """A copy of a pack. `changes` is {file: {row: a function from the item to its new fields}}."""
    contents = {}
    for task in tasks_in(pack.groups):
        for file, items in (
            (task.file, pack.items(task)),
            (task.public_file, pack.public_twin(task)),
        ):
            change = changes.get(file, {})
            if items:
                mended = [
                    i.model_copy(update=change[i.row](i)) if i.row in change else i for i in items
                ]
                contents[file] = Contents(pack.manifest.files[file].source, mended)
    write_pack(out, pack.tier, pack.groups, contents)
    return Pack.open(out)


def run_metrics(accuracy, bpb, *, attested=True, checked=False):
    """Of a run that sat PIQA alone."""
    return {
        "bpb": bpb,
        "eval_tier": "public_dev",
        "jail": "bubblewrap",
        "replay_digest": f"{accuracy}/{bpb}",
        "cheatguard": {"live": True, "attested": attested, "findings": []},
        "battery": {
            "asked": {"g2_tasks": ["piqa"]},
            "metrics": {"org.g2.piqa_acc": {"value": accuracy}},
            "mirror_defence": {"contamination_checked": checked},
        },
    }


def add_reviewed(platform, hotkey, metrics, verdict=CLEAN, **changes):
    """A submission that lacks only its score. The platform must have observed its chain."""
    with platform.store.write() as tx:
        submission_id = add_row(tx, hotkey, status=Status.SCORING, **changes)
        tx.slots.claim(hotkey, submission_id)
        round = tx.rounds.current().number
        run = tx.runs.open(submission_id, backend="local", order="{}", launch_round=round)
        tx.runs.update(run.id, state="harvested")
        store_metrics(tx, run.id, metrics)
        tx.runs.save_verdict(submission_id, run.id, verdict)
    return submission_id
