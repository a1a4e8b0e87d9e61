"""Seconds from a POST to the `running` event under a real `prism up`, with the screens on.

Each submission is cancelled once it runs, so that its training does not slow the next one's start.
"""

import contextlib
import statistics
import tempfile
import time
from pathlib import Path

import dagster as dg

from benchmarks.comparison import Comparison
from prism_core.intake import DEV_PIN_ID, Bundle
from prism_core.sr25519 import Keypair
from prism_examples import example_bundle
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from prism_services.foundations.packs import current_pack
from prism_services.foundations.rounds import known_metagraph
from prism_services.intake.accept import accept
from prism_services.intake.slots import cancel
from prism_services.runs.launch import launch
from prism_services.runs.pods import cancel_run
from prism_services.screening.screen import screen
from tests.support.toys import toy
from tests.support.up import Up


def measure() -> list[Comparison]:
    # Three that differ, or the copy gate would stop the later ones.
    bundles = [toy(), example_bundle("dense", DEV_PIN_ID), example_bundle("hybrid", DEV_PIN_ID)]
    with tempfile.TemporaryDirectory() as folder:
        platform = _prepared(Path(folder, "direct"))
        direct = [_directly(platform, bundle) for bundle in bundles]
        platform.store.close()
        up = Up(Path(folder), source_screens=True, dev_epoch_seconds=3600, jail_threads=1)
        platform = _prepared(up.home)
        with contextlib.closing(platform.store), up:
            up.wait_until_ready()
            with dg.DagsterInstance.from_config(str(up.home / "dagster")) as dagster:
                up.wait_for("the daemon's first runs", lambda: _is_warm(dagster))
            ours = [_by_post(up, platform, bundle) for bundle in bundles]
    return [
        Comparison(
            work="POST to pod start under `prism up`",
            unit="s",
            ours=statistics.median(ours),
            baseline=statistics.median(direct),
            against="the same steps, called in one process",
        )
    ]


def _prepared(home: Path) -> Platform:
    """With what a home makes only once: pin, corpus, tokenizer, round and pack."""
    platform = Platform(Settings(home=home, source_screens=True, dev_epoch_seconds=3600))
    platform.check()
    platform.default_tokenizer(platform.corpus)
    known_metagraph(platform, platform.chain)
    current_pack(platform)
    return platform


def _is_warm(dagster: dg.DagsterInstance) -> bool:
    runs = dagster.get_runs()
    return bool(runs) and all(run.is_finished for run in runs)


def _directly(platform: Platform, bundle: Bundle) -> float:
    hotkey, started = Keypair.generate().hotkey, time.time()
    submission_id = accept(
        platform, platform.chain, bundle, hotkey=hotkey, label=None, payer=None
    ).submission_id
    screen(platform, platform.reviewer, submission_id)
    launch(platform, platform.compute, submission_id)
    running = _running_at(platform, submission_id)
    assert running is not None
    cancel(platform, submission_id, by="admin")
    cancel_run(platform, platform.compute, submission_id)
    return running - started


def _by_post(up: Up, platform: Platform, bundle: Bundle) -> float:
    miner, started = Keypair.generate(), time.time()
    submission_id = up.post(miner, bundle)
    running: float = up.wait_for("its pod", lambda: _running_at(platform, submission_id))
    cancel(platform, submission_id, by="admin")
    up.wait_for("its pod's release", lambda: not platform.compute.own.pods())
    return running - started


def _running_at(platform: Platform, submission_id: str) -> float | None:
    with platform.store.read() as tx:
        events = tx.submissions.events(submission_id)
    if (last := events[-1]).stage.is_final:
        raise RuntimeError(f"the submission ended as {last.stage}: {last.detail}")
    return next((event.at_ms / 1000 for event in events if event.stage == "running"), None)
