"""Grading many runs again under their packs' corrections: in chunks, then stored all at once."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from prism_core.errors import PrismError
from prism_core.submission import Run
from prism_resources.platform import Platform
from prism_resources.store import Transaction
from prism_services.chunks import Tray
from prism_services.grading import Grading, grade_standing, save_files, save_metrics
from prism_services.steps import step


@dataclass(frozen=True)
class Regraded:
    run: Run
    grading: Grading


def to_regrade(platform: Platform) -> list[str]:
    with platform.store.read() as tx:
        return sorted(set(tx.corrections.to_regrade()))


def regrade_chunk(platform: Platform, ids: Iterable[str], tray: Tray[Regraded]) -> list[str]:
    """Writes only to the tray, and returns the submissions that are in it."""
    done = []
    for id in ids:
        with step(platform, id) as (submission, run):
            if run is not None and run.state == "harvested":
                tray.put(id, Regraded(run, grade_standing(platform, submission, run)))
                done.append(id)
    return done


def apply_regrading(platform: Platform, ids: Collection[str], tray: Tray[Regraded]) -> None:
    """Raises PrismError, with no metrics stored, if a run or its key has changed since."""
    with platform.store.read() as tx:
        for id in ids:
            _current(tx, tray.get(id))
    for id in ids:
        with platform.lock(id):  # or an audit that ends just now would lose its items to these
            with platform.store.read() as tx:
                each = _current(tx, tray.get(id))
            save_files(platform, each.run, each.grading)
    with platform.store.write() as tx:
        for id in ids:
            each = _current(tx, tray.get(id))
            save_metrics(tx, each.run, each.grading.metrics)


def _current(tx: Transaction, regraded: Regraded) -> Regraded:
    run, metrics = regraded.run, regraded.grading.metrics
    latest, stored = tx.runs.latest(run.submission_id), tx.runs.metrics(run.id) or {}
    if (
        latest is None
        or (latest.id, latest.state) != (run.id, run.state)
        or stored.get("audit_id") != metrics.get("audit_id")
        or tx.corrections.in_force(run.pack_digest) != metrics["corrections_id"]
    ):
        raise PrismError(
            f"no metrics were stored: submission {run.submission_id} was run or audited, or its "
            "pack corrected, in the meantime. Regrade again"
        )
    return regraded
