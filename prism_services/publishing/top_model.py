"""Keeps each target showing the best eligible model.

What should be there is worked out afresh and compared with the journal. So a new best, a rescore,
a failed audit and a newly measured reference all take the same path.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from prism_core.errors import OperatorFault
from prism_core.outcome import value_of
from prism_resources.checkpoints import CheckpointPruned
from prism_resources.deployment import Deployment
from prism_resources.files import write_file
from prism_resources.publishers import Publisher
from prism_resources.runs import Run
from prism_resources.store.publications import Publication
from prism_services.audit.sealed_loss import make_claim
from prism_services.foundations.rules import rule_in_force
from prism_services.publishing.model_card import (
    Figures,
    figures_of,
    find_reference,
    withdrawal_card,
)
from prism_services.publishing.model_pack import model_pack
from prism_services.scoring.score import scale_of

WITHDRAWN = "withdrawn"


@dataclass(frozen=True)
class Change:
    """What one publishing target lacks."""

    publisher: Publisher
    submission_id: str
    model: tuple[Run, Figures] | None
    """None to withdraw the submission."""

    @property
    def fingerprint(self) -> str:
        return self.model[1].fingerprint if self.model else WITHDRAWN


def due_changes(deployment: Deployment, publishers: Sequence[Publisher]) -> list[Change]:
    changes = (_change(deployment, each) for each in publishers)
    return [change for change in changes if change is not None]


def publish_top_model(deployment: Deployment, publishers: Sequence[Publisher]) -> list[Publication]:
    """Updates every target, and returns what it journalled. Raises only after trying them all."""
    done, faults = [], []
    with deployment.home.lock("top-model"):
        for publisher in publishers:
            try:
                if change := _change(deployment, publisher):
                    done.append(_apply(deployment, change))
            except CheckpointPruned as pruned:  # the store is older than the artifact folder
                assert change is not None
                with deployment.store.write() as tx:
                    make_claim(deployment.settings, tx, change.submission_id)
                faults.append(f"{change.submission_id} must be trained again: {pruned}")
            except OperatorFault as fault:
                faults.append(str(fault))
    if faults:
        raise OperatorFault("; ".join(dict.fromkeys(faults)), code="publish")
    return done


def _change(deployment: Deployment, publisher: Publisher) -> Change | None:
    with deployment.store.read() as tx:
        last = tx.publications.last(publisher.target)
    try:
        unfinished = deployment.home.publishing_marker(publisher.target).read_text()
    except FileNotFoundError:
        unfinished = None
    shown = last.submission_id if last and last.score else None
    if model := _best(deployment, shown):
        change = Change(publisher, model[0].submission_id, model)
        is_there = last is not None and last.detail["fingerprint"] == change.fingerprint
        return None if is_there and not unfinished else change
    if (shown := unfinished or shown) is None:
        return None
    with deployment.store.read() as tx:
        submission = tx.submissions.get(shown)
    # One that is still publishable only awaits its rescoring under a new rule.
    if value_of(submission.outcome) and deployment.settings.pay_rules.is_payable(submission):
        return None
    return Change(publisher, shown, None)


def _best(deployment: Deployment, incumbent: str | None) -> tuple[Run, Figures] | None:
    """Returns the best model under the rule in force. A tie leaves the incumbent in place."""
    settings = deployment.settings
    with deployment.store.read() as tx:
        scale = scale_of(rule_in_force(settings, tx))
        eligible = tx.stamps.remembered(
            ("order of pay", settings.pay_rules, scale),
            lambda: settings.pay_rules.payable_in_order(tx.scores.on_scale(scale)),
        )
        if not eligible:
            return None
        first = eligible[0].outcome, eligible[0].sealed_loss
        tied = {each.id: each for each in eligible if (each.outcome, each.sealed_loss) == first}
        best = tied.get(incumbent or "", eligible[0])
        run = tx.runs.latest(best.id)
        metrics = tx.runs.metrics(run.id) if run else None
    if run is None or metrics is None:
        raise OperatorFault(f"the best submission, {best.id}, has no measured run to publish")
    name, digest = settings.topmodel_reference, metrics.battery.pack_digest
    return run, figures_of(best, scale, metrics, find_reference(deployment.home, name, digest))


def _apply(deployment: Deployment, change: Change) -> Publication:
    publisher, marker = change.publisher, deployment.home.publishing_marker(change.publisher.target)
    if change.model is None:
        score, card = 0, withdrawal_card(change.submission_id)
        write_file(marker, change.submission_id.encode())
        landed = publisher.replace_card(card, f"Withdraw {change.submission_id[:12]}")
    else:
        score = change.model[1].score
        with model_pack(deployment, *change.model) as files:
            write_file(marker, change.submission_id.encode())
            landed = publisher.publish(files, f"Publish {change.submission_id[:12]} at {score}")
    with deployment.store.write() as tx:
        detail = {**landed, "fingerprint": change.fingerprint}
        publication = tx.publications.record(change.submission_id, publisher.target, score, detail)
    marker.unlink()
    return publication
