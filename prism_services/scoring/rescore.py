"""Scores stored metrics again: first it plans who moves, and then it applies the plan at once.

A plan can take minutes, so it is made from a snapshot and holds up no writer. Only scores and the
outbox are written. The emitter does the rest, and it never reopens a closed epoch.
"""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from prism_core.eligibility import PayRules
from prism_core.errors import OperatorFault, PrismError
from prism_core.lifecycle import SlotState
from prism_core.outcome import NoScore, value_of
from prism_core.scoring.final import Rule, Scored
from prism_core.submission import Submission
from prism_resources.deployment import Deployment
from prism_resources.settings import Settings
from prism_resources.store import Transaction
from prism_resources.store.scores import NewScore, ScoreVersion
from prism_services.foundations.rules import configured_rule, rule_named
from prism_services.grading.measurements import score_under
from prism_services.scoring.score import scale_of, stored_composite


@dataclass(frozen=True, kw_only=True)
class RescorePlan:
    rule: Rule
    rows: dict[str, Submission]
    """Every submission, as it was."""
    versions: dict[str, ScoreVersion]
    """Of each run that was scored again."""
    changes: dict[str, Scored]
    """For those whose score, scale or composite would differ."""
    old_ranks: dict[str, int]
    new_ranks: dict[str, int]
    to_regrade: int
    """How many of the runs were graded before their pack's latest corrections."""
    preview_because: str | None
    """Why this rule cannot be applied here."""
    refused_because: str | None
    """Why these rows cannot be rescored without others."""


@dataclass(frozen=True, kw_only=True)
class Rescored:
    """Some of a plan's runs, from one snapshot. The fields are those of `Plan`."""

    versions: dict[str, ScoreVersion]
    changes: dict[str, Scored]


def plan_rescoring(
    deployment: Deployment,
    rule_name: str | None = None,
    *,
    only: str | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> RescorePlan:
    """Plans under the named or the configured rule, for one submission or all. Writes nothing."""
    settings = deployment.settings
    with deployment.store.read() as tx:
        rule = configured_rule(settings, tx) if rule_name is None else rule_named(tx, rule_name)
        if only is not None:
            _check_rescorable(settings, tx, only)
        among = None if only is None else [only]
        return _plan(settings, tx, rule, [_rescored(settings, tx, rule, among, progress)])


def to_rescore(deployment: Deployment, rule_name: str) -> list[str]:
    """Returns the submissions to score, as the first step of a plan that is made in chunks."""
    with deployment.store.read() as tx:
        rule_named(tx, rule_name)
        return tx.measured.ids(*deployment.settings.pay_rules.contest)


def rescore_chunk(deployment: Deployment, rule_name: str, ids: Collection[str]) -> Rescored:
    with deployment.store.read() as tx:
        return _rescored(deployment.settings, tx, rule_named(tx, rule_name), ids, lambda _: None)


def plan_of_chunks(
    deployment: Deployment, rule_name: str, chunks: Collection[Rescored]
) -> RescorePlan:
    """Joins chunks into a plan. Each saw its own snapshot, which `apply_rescoring` checks."""
    with deployment.store.read() as tx:
        return _plan(deployment.settings, tx, rule_named(tx, rule_name), chunks)


def apply_rescoring(deployment: Deployment, plan: RescorePlan) -> None:
    """Records the plan's scores, or raises PrismError if the plan is refused or out of date."""
    settings, rule = deployment.settings, plan.rule
    with deployment.store.write() as tx:
        if why := _why_preview(settings, tx, rule) or _why_mixed(settings, tx, rule, plan.versions):
            raise PrismError(f"nothing was rescored: {why}")
        stored = tx.measured.score_versions(*settings.pay_rules.contest)
        if overtaken := plan.versions.items() - stored.items():
            raise PrismError(
                f"nothing was rescored: submission {min(overtaken)[0]} was regraded or rescored "
                "in the meantime. Rescore again"
            )
        changes = [(plan.rows[id], scored) for id, scored in plan.changes.items()]
        tx.scores.record_all([_new_score(*change) for change in changes], scale_of(rule))
        for change in changes:
            _settle(tx, *change)
        tx.terms.amend(rule=rule.name)


def _new_score(row: Submission, scored: Scored) -> NewScore:
    assert row.labels is not None
    return NewScore(row.id, scored.outcome, row.labels, stored_composite(scored), row.sealed_loss)


def _settle(tx: Transaction, row: Submission, scored: Scored) -> None:
    if isinstance(scored.outcome, NoScore):  # our doing, so it costs the miner no slot
        tx.submissions.update(row.id, error_detail=scored.why)
        tx.slots.settle(row.id, SlotState.OPEN)
    elif isinstance(row.outcome, NoScore):
        tx.submissions.update(row.id, error_detail=None)
        tx.slots.settle(row.id, SlotState.REGISTERED)


def _rescored(
    settings: Settings,
    tx: Transaction,
    rule: Rule,
    among: Collection[str] | None,
    progress: Callable[[str], None],
) -> Rescored:
    versions = tx.measured.score_versions(*settings.pay_rules.contest, among=among)
    changes, private = {}, settings.requires_private
    for number, run in enumerate(tx.measured.stream(*settings.pay_rules.contest, among=among), 1):
        progress(f"scoring run {number} of {len(versions)} under {rule.name}")
        id = run.submission_id
        scored = score_under(
            rule, id, run.metrics, run.verdict, require_private=private, sealed_loss=run.sealed_loss
        )
        was = (run.outcome, run.scale, run.composite)
        if was != (scored.outcome, scale_of(rule), stored_composite(scored)):
            changes[id] = scored
    return Rescored(versions=versions, changes=changes)


def _plan(
    settings: Settings, tx: Transaction, rule: Rule, parts: Collection[Rescored]
) -> RescorePlan:
    versions = {id: version for part in parts for id, version in part.versions.items()}
    # In one order however the work was cut, since the new scores are numbered in it.
    changes = dict(sorted(change for part in parts for change in part.changes.items()))
    rows, epoch = {row.id: row for row in tx.submissions.newest()}, tx.epochs.newest()
    registered = epoch.metagraph.uids if epoch else {}
    present = (row for row in rows.values() if row.miner_hotkey in registered)
    eligible = [row for row in present if settings.pay_rules.is_eligible(row)]
    return RescorePlan(
        rule=rule,
        rows=rows,
        versions=versions,
        changes=changes,
        old_ranks=_ranks(settings.pay_rules, eligible, {}),
        new_ranks=_ranks(settings.pay_rules, eligible, changes),
        to_regrade=len(versions.keys() & tx.corrections.to_regrade()),
        preview_because=_why_preview(settings, tx, rule),
        refused_because=_why_mixed(settings, tx, rule, versions),
    )


def _check_rescorable(settings: Settings, tx: Transaction, id: str) -> None:
    row = tx.submissions.get(id)
    if not settings.pay_rules.is_ours(row):
        raise PrismError(
            f"submission {id} is of {row.competition_id} in the {row.profile} profile, "
            "and a deployment rescores only its own"
        )
    if not tx.measured.score_versions(*settings.pay_rules.contest, among=[id]):
        raise PrismError(f"submission {id} has no measured, scored run: it is {row.status}")


def _ranks(
    rules: PayRules, rows: Iterable[Submission], changes: Mapping[str, Scored]
) -> dict[str, int]:
    """Returns the rank, from 1, that each positive score would have after these changes."""
    changed = [dataclasses.replace(row, outcome=changes.get(row.id, row).outcome) for row in rows]
    return {row.id: rank for rank, row in enumerate(rules.best_first(changed), 1)}


def _why_preview(settings: Settings, tx: Transaction, rule: Rule) -> str | None:
    try:
        configured = configured_rule(settings, tx)
    except OperatorFault as fault:
        return str(fault)
    if configured == rule:
        return None
    return (
        f"new runs are scored under {configured.name}, and scores of {rule.name} do not compare "
        "with theirs. PRISM_SCORING_MODE and the anchor set in use choose the rule"
    )


def _why_mixed(
    settings: Settings, tx: Transaction, rule: Rule, rescored: Collection[str]
) -> str | None:
    """Refuses to leave payable scores on two scales, even a departed hotkey's: it may return."""
    scale = scale_of(rule)
    others = {id for id, its in tx.scores.scales().items() if its != scale and id not in rescored}
    left = sum(
        row.id in others and settings.pay_rules.is_eligible(row)
        for row in (tx.submissions.newest() if others else ())
        if value_of(row.outcome)
    )
    if not left:
        return None
    return f"{left} payable score(s) would stay on another scale than {rule.name}: rescore them all"
