"""A store full of scored runs, each as large as a live G2 exam leaves it."""

import json
import random

import sqlalchemy as sa

from eval_packs.pack.tasks import task
from prism_core.intake import new_files_patch
from prism_core.lifecycle import Status
from prism_core.review import Verdict
from prism_core.scoring.final import SCORING_VERSIONS
from prism_core.scoring.lattices import G2_TASKS
from prism_core.submission import Json, Labels
from prism_resources.chain.local import LocalChain
from prism_resources.platform import Platform
from prism_resources.store.schema import metadata
from prism_services.foundations.rounds import observe_chain
from tests.support.rows import whole_metrics

ITEMS_A_TASK, MINERS, DISTINCT_RUNS = 300, 256, 100
PATCH = new_files_patch({"entry.py": "WIDTH = 1024\n" * 100})
VERDICT = Verdict(verdict="clean", rationale="", reviewer="benchmark").model_dump(mode="json")


def stock(platform: Platform, *, scored: int, queued: int = 0) -> list[str]:
    """Their ids, oldest first. The scores are `shadow` ones, so a G2 rule changes them all."""
    rng = random.Random(0)
    hotkeys = [rng.randbytes(32).hex() for _ in range(MINERS)]
    for hotkey in hotkeys:
        platform.chain.welcome(hotkey)
    assert isinstance(platform.chain, LocalChain)
    platform.chain.advance()
    observe_chain(platform, platform.chain)
    ids = [rng.randbytes(32).hex() for _ in range(scored + queued)]
    rows = [
        _columns(platform, id, number, hotkeys[number % MINERS])
        | ({"status": Status.QUEUED, "score_id": None} if number > scored else {})
        for number, id in enumerate(ids, 1)
    ]
    documents = [json.dumps(_metrics(rng)) for _ in range(DISTINCT_RUNS)]
    with platform.store.write() as tx:
        for name in ("submissions", "bundles", "events", "runs", "verdicts", "scores", "outbox"):
            table, is_for_all = metadata.tables[name], name in ("submissions", "bundles", "events")
            tx.connection.execute(
                table.insert(),
                [
                    {key: row[key] for key in row.keys() & table.c.keys()}
                    | ({"id": row["submission_id"]} if name == "submissions" else {})
                    for row in (rows if is_for_all else rows[:scored])
                ],
            )
        tx.connection.execute(
            sa.text("INSERT INTO run_metrics (run_id, metrics) VALUES (:run, :text)"),
            [{"run": n + 1, "text": documents[n % DISTINCT_RUNS]} for n in range(scored)],
        )
    return ids


def _columns(platform: Platform, id: str, number: int, hotkey: str) -> Json:
    """Of every table at once. A submission's run, verdict and score share its number."""
    times = ("created_at_ms", "updated_at_ms", "at_ms", "started_at_ms", "released_at_ms")
    return {
        **dict.fromkeys(("id", "run_id", "score_id", "scored_at_ms", *times), number),
        **dict.fromkeys(("epoch", "attempt", "retry_count", "not_before_ms", "log_lines"), 0),
        **dict.fromkeys(("status", "stage"), Status.TERMINATED),
        "submission_id": id,
        "miner_hotkey": hotkey,
        "profile": platform.settings.profile,
        "recipe": platform.recipe.version,
        "competition_id": platform.recipe.competition_id,
        "pin_id": platform.recipe.automodel_pin_id,
        "patch": PATCH,
        "backend": "local",
        "payer": "operator",
        "state": "harvested",
        "order": "{}",
        "launch_round": 1,
        "verdict": VERDICT,
        "score": 1 + number * 7919 % 100_003,
        "scoring_mode": "shadow",
        "scoring_version": SCORING_VERSIONS["shadow"],
        "labels": Labels(
            profile=platform.settings.profile, attested=True, verified=True
        ).model_dump(),
        "sealed_loss": 1 + number * 104_729 % 1000 / 10_000,
    }


def _metrics(rng: random.Random) -> Json:
    metrics = {}
    for name in G2_TASKS:
        marks = {f"g2/{name}#{row}": float(rng.random() < 0.5) for row in range(ITEMS_A_TASK)}
        value = sum(marks.values()) / ITEMS_A_TASK
        metrics[task("g2", name).metric] = {"value": value, "clusters": marks}
    measured = {
        "replay_digest": rng.randbytes(32).hex(),
        "bpb": 1 + rng.random(),
        "eval_tier": "public",
        "jail": "bubblewrap",
        "cheatguard": {"live": True, "attested": True, "findings": []},
        "battery": {
            "asked": {"g2_tasks": G2_TASKS},
            "metrics": metrics,
            "mirrors": [],
            "mirror_defence": {"contamination_checked": False},
        },
    }
    return whole_metrics(measured).to_json()
