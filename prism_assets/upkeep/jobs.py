"""What an operator does by hand. Each job's config is its form in the launchpad."""

import contextlib
from collections.abc import Iterator

import dagster as dg

from prism_assets.shared import PlatformParam
from prism_core.errors import PrismError
from prism_core.hotkeys import parse_hotkey
from prism_services.audit.verification import request_audit
from prism_services.intake.slots import retry


class SubmissionForm(dg.Config):
    submission_id: str
    """All 64 hex digits, as its partition is named."""


class AuditForm(SubmissionForm):
    retrain: bool = False
    """Also repeat the training on the audit compute, and compare. It takes as long as the run."""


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
def queue_again(config: SubmissionForm, platform: PlatformParam) -> None:
    with _explained():
        retry(platform, config.submission_id.strip(), by="admin")


@dg.op
def open_slot(config: HotkeyForm, platform: PlatformParam) -> None:
    with _explained(), platform.store.write() as tx:
        tx.slots.reopen(parse_hotkey(config.hotkey))


@dg.op
def open_audit(config: AuditForm, platform: PlatformParam) -> None:
    with _explained():
        request_audit(platform, config.submission_id.strip(), retrain=config.retrain)


@dg.job
def retry_submission() -> None:
    """Queue a failed submission again. One that was measured is not trained twice."""
    queue_again()


@dg.job
def reset_slot() -> None:
    """Open a hotkey's slot, whatever its state."""
    open_slot()


@dg.job
def request_an_audit() -> None:
    """Audit any scored submission, out of turn. The verdict appears on its `audit` asset."""
    open_audit()
