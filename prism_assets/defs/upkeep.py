"""What an operator does by hand, and the daily pruning. A job's config is its launchpad form."""

import contextlib
from collections.abc import Iterator

import dagster as dg

from prism_assets.resources import DeploymentParam, StoreParam
from prism_assets.runtime.history import prunable_since, prune_history
from prism_core.errors import PrismError
from prism_core.hotkeys import parse_hotkey
from prism_services.audit.verification import request_audit
from prism_services.intake.slots import retry
from prism_services.operations.retention import prune_checkpoints


class SubmissionForm(dg.Config):
    submission_id: str
    """All 64 hex digits, as its partition is named."""


class AuditForm(SubmissionForm):
    retrain: bool = False
    """Also train it again, which verifies a claim. It takes as long as the run did."""


class HotkeyForm(dg.Config):
    hotkey: str
    """As hex or SS58."""


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except PrismError as error:
        raise dg.Failure(str(error), allow_retries=False) from None


@dg.op
def queue_again(config: SubmissionForm, deployment: DeploymentParam) -> None:
    with _explained():
        retry(deployment, config.submission_id.strip(), by="admin")


@dg.op
def open_slot(context: dg.OpExecutionContext, config: HotkeyForm, store: StoreParam) -> None:
    with _explained(), store.write() as tx:
        hotkey = parse_hotkey(config.hotkey)
        if (slot := tx.slots.get(hotkey)).submission_id is None:
            raise PrismError(f"hotkey {hotkey} holds no slot, so there is nothing to reset")
        tx.slots.reopen(hotkey)
    context.log.info(f"The slot was {slot.state}, by submission {slot.submission_id}. It is open.")


@dg.op
def open_audit(config: AuditForm, deployment: DeploymentParam) -> None:
    with _explained():
        request_audit(deployment, config.submission_id.strip(), retrain=config.retrain)


@dg.job
def retry_submission() -> None:
    """Queue a failed submission again. One that was measured is not trained twice."""
    queue_again()


@dg.job
def reset_slot() -> None:
    """Open a hotkey's slot, whatever its state. It fails for a hotkey that holds none."""
    open_slot()


@dg.job
def request_an_audit() -> None:
    """Audit any scored submission, out of turn. The verdict appears on its `audit` asset."""
    open_audit()


class PruneForm(dg.Config):
    dry_run: bool = False
    """Only say what would be removed."""
    earlier_releases: bool = False
    """Also remove what was stored before PRISM had this job."""


@dg.op(pool="prune")
def old_history(
    context: dg.OpExecutionContext, config: PruneForm, deployment: DeploymentParam
) -> None:
    runs, ticks = prune_history(
        context.instance,
        keep_days=deployment.settings.keep_history_days,
        since=None if config.earlier_releases else prunable_since(deployment.home.dagster),
        dry_run=config.dry_run,
        progress=context.log.info,
    )
    context.log.info(f"{_verb(config)} {runs:,} run(s) and {ticks:,} tick(s).")


@dg.op(pool="prune")
def old_checkpoints(
    context: dg.OpExecutionContext, config: PruneForm, deployment: DeploymentParam
) -> None:
    pruned = prune_checkpoints(deployment, **config.model_dump(), progress=context.log.info)
    gigabytes = sum(each.bytes for each in pruned) / 1e9
    context.log.info(f"{_verb(config)} {len(pruned):,} checkpoint(s), of {gigabytes:,.1f} GB.")


def _verb(config: PruneForm) -> str:
    return "Would remove" if config.dry_run else "Removed"


@dg.job
def prune() -> None:
    """Remove Dagster's old runs and ticks, and the old checkpoints that cannot be paid."""
    old_history()
    old_checkpoints()


defs = dg.Definitions(jobs=[retry_submission, reset_slot, request_an_audit, prune])
