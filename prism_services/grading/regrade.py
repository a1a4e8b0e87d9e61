"""Records mended answers for a pack, and grades its runs again: in chunks, then stored at once."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from eval_packs import Pack
from eval_packs.grading.corrections import differing_answers
from prism_core.errors import PrismError
from prism_resources.deployment import Deployment
from prism_resources.runs import Run
from prism_resources.store import Store, Transaction
from prism_services.foundations.packs import kept_pack
from prism_services.grading.chunks import ChunkResults
from prism_services.grading.grade import Grading, grade_standing, save_files, save_metrics
from prism_services.runs.steps import step


@dataclass(frozen=True, kw_only=True)
class Corrected:
    """Counts only, since the pack may still be in use."""

    pack_digest: str
    answers: dict[str, int]
    """How many differ from the kept pack's, by `<group>/<task>`."""
    recorded: bool
    """False if these very corrections were in force already."""
    to_regrade: list[str]
    """The submissions on this pack that were graded without them."""


def correct_pack(deployment: Deployment, digest: str, mended: Pack) -> Corrected:
    """Has the kept pack graded with the answers of `mended`, in place of any earlier mending."""
    if not (re.fullmatch("[0-9a-f]{64}", digest) and (deployment.home.packs / digest).is_dir()):
        raise PrismError(
            f"no kept pack has the digest {digest!r}: "
            "a run's metrics name theirs as `battery.pack_digest`"
        )
    corrections = differing_answers(kept_pack(deployment.home, digest), mended)
    with deployment.store.write() as tx:
        if is_new := corrections != tx.corrections.get(tx.corrections.in_force(digest)):
            tx.corrections.add(digest, corrections)
        return Corrected(
            pack_digest=digest,
            answers=Counter(f"{each.group}/{each.task}" for each in corrections),
            recorded=is_new,
            to_regrade=tx.corrections.to_regrade(digest),
        )


@dataclass(frozen=True)
class Regraded:
    run: Run
    grading: Grading


def to_regrade(store: Store) -> list[str]:
    with store.read() as tx:
        return sorted(set(tx.corrections.to_regrade()))


def regrade_chunk(
    deployment: Deployment, ids: Iterable[str], results: ChunkResults[Regraded]
) -> list[str]:
    """Grades these submissions into `results` alone, and returns those that it graded."""
    done = []
    for id in ids:
        with step(deployment, id) as (submission, run):
            if run is not None and run.state == "harvested":
                results.put(id, Regraded(run, grade_standing(deployment, submission, run)))
                done.append(id)
    return done


def apply_regrading(
    deployment: Deployment, ids: Collection[str], results: ChunkResults[Regraded]
) -> None:
    """Stores all the new metrics, or raises PrismError if a run or its key has changed since."""
    with deployment.store.read() as tx:
        for id in ids:
            _current(tx, results.get(id))
    for id in ids:
        # Without the lock, an audit that ends just now would lose its items to these.
        with deployment.home.lock(id):
            with deployment.store.read() as tx:
                each = _current(tx, results.get(id))
            save_files(deployment, each.run, each.grading)
    with deployment.store.write() as tx:
        for id in ids:
            each = _current(tx, results.get(id))
            save_metrics(tx, each.run, each.grading.metrics)


def _current(tx: Transaction, regraded: Regraded) -> Regraded:
    run, metrics = regraded.run, regraded.grading.metrics
    latest, stored = tx.runs.latest(run.submission_id), tx.runs.metrics(run.id)
    if (
        latest is None
        or (latest.id, latest.state) != (run.id, run.state)
        or (stored and stored.audit_id) != metrics.audit_id
        or tx.corrections.in_force(run.pack_digest) != metrics.corrections_id
    ):
        raise PrismError(
            f"no metrics were stored: submission {run.submission_id} was run or audited, or its "
            "pack corrected, in the meantime. Regrade again"
        )
    return regraded
