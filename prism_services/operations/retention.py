"""Removes the weights of old checkpoints that cannot be paid. It is `prism prune`.

Only a verified run's checkpoint is ever paid, and any of them would be if enough of those above it
left the subnet or failed. So each is kept for as long as its hotkey is registered, whatever its
place or score, and no setting of pay can cost a checkpoint. What goes is the checkpoints of claims,
of failed runs, of cheats, and of hotkeys that have left unpaid.

A verified score whose checkpoint goes becomes a claim first. Nothing that is paid, published or
examined again then lacks its weights, and an entry whose hotkey comes back is trained again.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from prism_core.submission import Submission
from prism_resources import checkpoints
from prism_resources.clock import now_ms
from prism_resources.deployment import Deployment
from prism_resources.home import Home
from prism_resources.runs import Run
from prism_resources.store import Transaction
from prism_resources.store.retention import PayHistory
from prism_services.audit.sealed_loss import make_claim
from prism_services.runs.driver import Progress
from prism_services.scoring.score import is_verified

DAY_MS = 86_400_000


@dataclass(frozen=True)
class Pruned:
    submission_id: str
    run_id: int
    path: Path
    bytes: int


@dataclass(frozen=True, kw_only=True)
class _History:
    cutoff_ms: int
    """The start of the period. What has happened since keeps a checkpoint."""
    registered: set[str] | None
    """The hotkeys that were registered during the period. None if no epoch is known."""
    paid_hotkeys: set[str]
    scored: set[str]
    published: set[str]


def prune_checkpoints(
    deployment: Deployment,
    *,
    dry_run: bool = False,
    earlier_releases: bool = False,
    progress: Progress = lambda _: None,
) -> list[Pruned]:
    """Removes the weights that are due, and returns them. It waits for a backup to end.

    What an earlier release stored is left alone without `earlier_releases`.
    """
    if dry_run:
        due = _due(deployment, earlier_releases)
        return [_describe(deployment.home, run) for _, runs in due for run in runs]
    pruned = []
    with deployment.home.keeping_checkpoints(progress):
        for row, runs in _due(deployment, earlier_releases):
            with deployment.store.write() as tx:
                if tx.submissions.get(row.id) != row or _is_in_use(tx, row):
                    continue
                if row.is_verified and (run := tx.runs.latest(row.id)) in runs and _stands(tx, run):
                    make_claim(deployment.settings, tx, row.id)
            for run in runs:
                pruned.append(_describe(deployment.home, run))
                progress(f"pruning checkpoint {len(pruned)}")
                checkpoints.prune(pruned[-1].path)
    return pruned


def _due(deployment: Deployment, earlier_releases: bool) -> list[tuple[Submission, list[Run]]]:
    cutoff_ms = now_ms() - round(deployment.settings.keep_checkpoints_days * DAY_MS)
    with deployment.store.read() as tx:
        past = PayHistory(tx.connection)
        history = _History(
            cutoff_ms=cutoff_ms,
            registered=past.registered_since(cutoff_ms) if tx.epochs.newest() else None,
            paid_hotkeys={*past.paid_hotkeys(), *_formerly_paid(deployment.home)},
            scored=past.ever_scored(),
            published=past.ever_published(),
        )
        due = []
        for row in reversed(tx.submissions.newest()):
            runs = [
                run
                for run in tx.runs.of(row.id)
                if (earlier_releases or run.terms_id is not None)  # release 317aa86 had no terms
                and _is_old(deployment.home, run, cutoff_ms)
                and not (_was_paid(history, row, run) or _may_be_paid(tx, history, row, run))
            ]
            if runs and not _is_in_use(tx, row):
                due.append((row, runs))
        return due


def _is_old(home: Home, run: Run, cutoff_ms: int) -> bool:
    """Whether the run has weights, and both ended and had them parked before the period."""
    weights = checkpoints.weights_in(home.run_files(run).checkpoint)
    if not weights or run.released_at_ms is None:
        return False
    return max(run.released_at_ms, *(1000 * path.lstat().st_mtime for path in weights)) < cutoff_ms


def _is_in_use(tx: Transaction, row: Submission) -> bool:
    """Whether the submission is under way, or waits for a job of the audit compute, or has one."""
    job = tx.audit_job()
    is_examined = job is not None and job.submission_id == row.id
    return not row.status.is_final or row.waiting_for is not None or is_examined


def _was_paid(history: _History, row: Submission, run: Run) -> bool:
    """A leaf names no submission, so every scored one of a paid hotkey counts as paid."""
    # Release 317aa86 also paid runs on a miner's pod.
    was_payable = run.state == "harvested" and (run.payer == "operator" or run.terms_id is None)
    had_leaf = row.miner_hotkey in history.paid_hotkeys and row.id in history.scored
    return was_payable and (had_leaf or row.id in history.published)


def _may_be_paid(tx: Transaction, history: _History, row: Submission, run: Run) -> bool:
    is_registered = history.registered is None or row.miner_hotkey in history.registered
    is_ours = row.is_verified or is_verified(tx, run)
    return is_registered and is_ours and run == tx.runs.latest(row.id) and _stands(tx, run)


def _stands(tx: Transaction, run: Run) -> bool:
    """Whether the run has a result that a rescoring could pay, even if it scores 0 today."""
    verdict = tx.runs.verdict(run.submission_id, run.id)
    return run.state == "harvested" and (verdict is None or verdict.is_clean)


def _formerly_paid(home: Home) -> Iterator[str]:
    """Yields the hotkeys that were paid on a network that the store has left."""
    for path in home.former_epochs(0).parent.glob("*.json"):
        leaves = json.loads(path.read_bytes())["leaves"]
        yield from (leaf["miner_hotkey"] for leaf in leaves if leaf["score"])


def _describe(home: Home, run: Run) -> Pruned:
    folder = home.run_files(run).checkpoint
    size = sum(path.lstat().st_size for path in checkpoints.weights_in(folder))
    return Pruned(run.submission_id, run.id, folder, size)
