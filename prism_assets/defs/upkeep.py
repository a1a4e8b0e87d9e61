"""What an operator does by hand. Each job's config is its form in the launchpad."""

import contextlib
from collections.abc import Iterator

import dagster as dg

from prism_assets.resources import DeploymentParam, StoreParam
from prism_core.errors import PrismError
from prism_core.hotkeys import parse_hotkey
from prism_services.audit.verification import request_audit
from prism_services.intake.slots import retry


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


defs = dg.Definitions(jobs=[retry_submission, reset_slot, request_an_audit])
