"""Takes an anchor set into use: it is calibrated, pre-registered and then activated, in public."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import NamedTuple

from pydantic import ConfigDict, Field

from eval_packs.groups.g6_sample_efficiency import CHANCE_BITS_PER_BYTE
from prism_core import calibration
from prism_core.emission.variance import SeedVariance
from prism_core.errors import PrismError
from prism_core.record import Record
from prism_core.scoring.composite import Composite, composite
from prism_core.submission import Json
from prism_resources.deployment import Deployment
from prism_resources.store import Store, Transaction
from prism_resources.store.anchors import AnchorEntry
from prism_services.foundations.rules import (
    anchor_entries,
    anchor_entry,
    anchor_set,
    version_in_use,
)

CENSORED_AT = dict.fromkeys(
    ("org.g6.auc_log_bytes", "org.g6.bpb_at_half_budget"), CHANCE_BITS_PER_BYTE
)
DEV_HALF_WIDTH = 0.5
"""No interval is wider. A dev exam has too few items for any run to pass the real gate."""


class PublishedSet(Record):
    model_config = ConfigDict(serialize_by_alias=True)

    version: int
    status: str
    prereg_hash: str
    preregistered_at: datetime | None
    activated_at: datetime | None
    in_use: bool
    text: str = Field(serialization_alias="json")


class PublishedVariance(SeedVariance):
    competition_id: str
    measured_at: datetime


class Catalogue(Record):
    anchors: list[PublishedSet]
    seed_variance: PublishedVariance | None


class Preregistration(Record):
    version: int
    hash: str
    committed_at: datetime
    notes: str | None


class Preregistrations(Record):
    preregistrations: list[Preregistration]


class Calibrated(NamedTuple):
    version: int
    references: dict[str, Composite | None]
    """What each reference comes to against the new set."""


def calibrate(deployment: Deployment, submission_ids: Collection[str], *, base: int) -> Calibrated:
    """Stores the next version, made from reference runs. Nothing is scored against it yet."""
    with deployment.store.write() as tx:
        references = {id: _reference(deployment, tx, id) for id in submission_ids}
        made = calibration.calibrate(
            anchor_set(tx, base),
            references,
            version=anchor_entries(tx)[-1].version + 1,
            recipe=deployment.recipe,
            censored_at=CENSORED_AT,
            max_half_width=DEV_HALF_WIDTH if deployment.settings.profile == "dev" else None,
        )
        tx.anchors.add(made)
    return Calibrated(
        made.version, {id: composite(metrics, made, id) for id, metrics in references.items()}
    )


def preregister(store: Store, version: int, *, notes: str | None = None) -> None:
    """Commit to the set's hash. A second call changes nothing."""
    with store.write() as tx:
        if _calibrated_entry(tx, version).preregistered_at_ms is None:
            tx.anchors.preregister(version, notes)


def activate(store: Store, version: int) -> None:
    """Put the set to use, in place of any other. Scores made before stay as they are."""
    with store.write() as tx:
        entry = _calibrated_entry(tx, version)
        if entry.preregistered_at_ms is None:
            raise PrismError(
                f"anchor set v{version} is not pre-registered: "
                f"run `prism anchors preregister {version}` first"
            )
        if entry.status != "activated" or tx.anchors.last_activated() != version:
            tx.anchors.activate(version)


def published_set(deployment: Deployment, version: int) -> PublishedSet:
    with deployment.store.read() as tx:
        return _published(anchor_entry(tx, version), version_in_use(deployment.settings, tx))


def catalogue(deployment: Deployment) -> Catalogue:
    competition_id = deployment.recipe.competition_id
    with deployment.store.read() as tx:
        entries, in_use = anchor_entries(tx), version_in_use(deployment.settings, tx)
        measured = tx.anchors.variance(competition_id)
    variance = None
    if measured is not None:
        variance = PublishedVariance(
            **dict(measured.variance),
            competition_id=competition_id,
            measured_at=_time(measured.measured_at_ms),
        )
    return Catalogue(anchors=[_published(each, in_use) for each in entries], seed_variance=variance)


def preregistrations(store: Store) -> Preregistrations:
    with store.read() as tx:
        made = [
            Preregistration(version=e.version, hash=e.sha256, committed_at=_time(at), notes=e.notes)
            for e in tx.anchors.calibrated()
            if (at := e.preregistered_at_ms) is not None
        ]
    return Preregistrations(preregistrations=sorted(made, key=lambda each: each.committed_at))


def _reference(deployment: Deployment, tx: Transaction, submission_id: str) -> Json:
    submission, run = tx.submissions.find(submission_id), tx.runs.latest(submission_id)
    if submission is None:
        raise PrismError(f"there is no submission {submission_id!r}")
    if submission.competition_id != deployment.recipe.competition_id:
        raise PrismError(f"{submission_id} is of another competition, {submission.competition_id}")
    metrics = tx.runs.metrics_json(run.id) if run else None
    if run is None or metrics is None or submission.outcome is None:
        raise PrismError(f"{submission_id} has not been measured and scored")
    verdict = tx.runs.verdict(submission_id, run.id)
    if verdict is None or not verdict.is_clean:
        raise PrismError(f"{submission_id} did not pass its review, so it is no reference")
    return metrics


def _calibrated_entry(tx: Transaction, version: int) -> AnchorEntry:
    if anchor_set(tx, version).status == "placeholder":
        raise PrismError(
            f"anchor set v{version} is a placeholder: make a set with `prism anchors calibrate`"
        )
    return anchor_entry(tx, version)


def _published(entry: AnchorEntry, in_use: int) -> PublishedSet:
    return PublishedSet(
        version=entry.version,
        status=entry.status,
        prereg_hash=entry.sha256,
        preregistered_at=_time(entry.preregistered_at_ms) if entry.preregistered_at_ms else None,
        activated_at=_time(entry.activated_at_ms) if entry.activated_at_ms else None,
        in_use=entry.version == in_use,
        text=entry.content.decode(errors="replace"),
    )


def _time(ms: int) -> datetime:
    return datetime.fromtimestamp(ms / 1000, UTC)
