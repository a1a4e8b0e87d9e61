"""Stores submissions, their bundles, and an event for each change of status."""

import dataclasses
import logging
import re
from collections.abc import Collection, Mapping
from typing import TypedDict, Unpack

import sqlalchemy as sa

from prism_core.errors import Refusal
from prism_core.intake import Bundle
from prism_core.lifecycle import Status, check_transition
from prism_core.submission import Event, Json, Labels, Submission
from prism_resources.clock import now_ms
from prism_resources.logs import about
from prism_resources.store.rows import Row, Tables, read_outcome, storable
from prism_resources.store.schema import bundles, events, scores, submissions

IS_CURRENT_SCORE = scores.c.id == submissions.c.score_id
WITH_SCORE = sa.select(
    submissions, scores.c.score, scores.c.no_score_reason, scores.c.labels, scores.c.sealed_loss
).outerjoin(scores, IS_CURRENT_SCORE)

OWNER = sa.func.coalesce(submissions.c.miner_coldkey, submissions.c.miner_hotkey)
UNFINISHED = submissions.c.status.in_([each for each in Status if not each.is_final])

log = logging.getLogger(__name__)


class SubmissionChanges(TypedDict, total=False):
    """The columns that a service may set. The status changes only through `Submissions.move`."""

    attempt: int
    retry_count: int
    waiting_for: str | None
    waiting_since_ms: int | None
    error_detail: str | None
    pod_id: str
    bpb: float
    bits_per_byte: float
    n_params: int | None
    arch_id: str
    cancel_asked_at_ms: int | None
    score_id: None


class Submissions(Tables):
    def __init__(self, connection: sa.Connection) -> None:
        super().__init__(connection)
        self._changes: list[tuple[str, str]] = []

    def log_changes(self) -> None:
        """Logs the changes. It is called after the commit, so nothing rolled back is logged."""
        for submission_id, change in self._changes:
            with about(submission_id):
                log.info("%s", change)

    def add(self, submission: Submission, bundle: Bundle) -> None:
        row = {k: v for k, v in dataclasses.asdict(submission).items() if k in submissions.c}
        self._insert(submissions, **row)
        self._insert(bundles, submission_id=submission.id, pin_id=bundle.pin_id, patch=bundle.patch)
        self.set_prism_toml(submission.id, bundle.prism_toml)
        self._append_event(submission.id, submission.status, None)

    def find(self, submission_id: str) -> Submission | None:
        if not (submission_id.isascii() and submission_id.isalnum()):
            return None
        row = self.db.execute(WITH_SCORE.where(submissions.c.id == submission_id)).first()
        return None if row is None else read_submission(row)

    def get(self, submission_id: str) -> Submission:
        if (known := self.find(submission_id)) is None:
            raise Refusal("not_found", f"no submission has the id {submission_id!r}", status=404)
        return known

    def newest(
        self,
        *,
        statuses: Collection[Status] | None = None,
        miner_hotkey: str | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[Submission]:
        query = WITH_SCORE.order_by(submissions.c.created_at_ms.desc(), submissions.c.id)
        if statuses is not None:
            # As an expression it has no index, so SQLite takes the miner's, which is far narrower.
            status = submissions.c.status.concat("") if miner_hotkey else submissions.c.status
            query = query.where(status.in_(statuses))
        if miner_hotkey is not None:
            query = query.where(submissions.c.miner_hotkey == miner_hotkey)
        return self._read(query.limit(limit).offset(offset))

    def scored(self, profile: str, competition_id: str) -> list[Submission]:
        """Returns a competition's submissions whose score is above zero."""
        row = submissions.c
        ours = row.profile == profile, row.competition_id == competition_id
        return self._read(WITH_SCORE.where(scores.c.score > 0, *ours))

    def unfinished(self, limit: int) -> list[Submission]:
        """Returns the oldest submissions that have not ended."""
        query = WITH_SCORE.where(UNFINISHED).order_by(submissions.c.created_at_ms, submissions.c.id)
        return self._read(query.limit(limit))

    def count_before(self, submission: Submission, statuses: Collection[Status]) -> int:
        """Counts the submissions in these states that `newest` lists later, by the index alone."""
        count = sa.select(sa.func.count()).where(submissions.c.status.in_(statuses))
        created = submissions.c.created_at_ms
        older = count.where(created < submission.created_at_ms)
        tied = count.where(created == submission.created_at_ms, submissions.c.id > submission.id)
        return sum(self.db.execute(query).scalar_one() for query in (older, tied))

    def oldest_ms(self, statuses: Collection[Status]) -> int | None:
        oldest = sa.select(sa.func.min(submissions.c.created_at_ms))
        return self._value(oldest.where(submissions.c.status.in_(statuses)))

    def cancelling(self) -> list[str]:
        asked = submissions.c.cancel_asked_at_ms.is_not(None)
        return list(self.db.scalars(sa.select(submissions.c.id).where(UNFINISHED, asked)))

    def has_pod_name(self, pod_id: str) -> bool:
        """Returns whether work on some stored submission could have this pod id."""
        named = re.fullmatch(r"prism-([0-9a-f]{12})-(\d+|[a-z]+-[0-9a-f]+)", pod_id)
        return named is not None and self._exists(submissions.c.id.startswith(named[1]))

    def counts(self) -> dict[Status, int]:
        query = sa.select(submissions.c.status, sa.func.count()).group_by(submissions.c.status)
        found = dict(self.db.execute(query).all())
        return {status: found.get(status, 0) for status in Status}

    def bundle(self, submission_id: str) -> Bundle:
        query = sa.select(*bundles.c["pin_id", "patch", "prism_toml"])
        row = self.db.execute(query.filter_by(submission_id=submission_id)).one()
        toml = None if row.prism_toml is None else row.prism_toml.decode()
        return Bundle(pin_id=row.pin_id, patch=row.patch, prism_toml=toml)

    def set_prism_toml(self, submission_id: str, text: str | None) -> None:
        content = None if text is None else text.encode()
        self._update(bundles.c.submission_id, submission_id, prism_toml=content)

    def archive(self, submission_id: str) -> bytes | None:
        """Returns the ZIP as it was sent, if it was kept."""
        return self._value(sa.select(bundles.c.archive).filter_by(submission_id=submission_id))

    def set_archive(self, submission_id: str, archive: bytes | None) -> None:
        self._update(bundles.c.submission_id, submission_id, archive=archive)

    def move(
        self,
        submission_id: str,
        target: Status,
        detail: Json | None = None,
        **changes: Unpack[SubmissionChanges],
    ) -> None:
        """Changes the status, if the lifecycle allows, and records an event. Nothing else does."""
        check_transition(self.get(submission_id).status, target)
        cleared = {"waiting_for": None, "waiting_since_ms": None}
        self._set(submission_id, {"status": target, **cleared, **changes})
        self._append_event(submission_id, target, detail)

    def wait(self, submission_id: str, reason: str) -> None:
        """Records what an unfinished submission is doing or waiting for, as a sentence."""
        current = self.get(submission_id)
        if current.waiting_for != reason and not current.status.is_final:
            since_ms = current.waiting_since_ms or now_ms()
            self.update(submission_id, waiting_for=reason, waiting_since_ms=since_ms)
            self._changes.append((submission_id, reason))

    def update(self, submission_id: str, **changes: Unpack[SubmissionChanges]) -> None:
        self._set(submission_id, changes)

    def _set(self, submission_id: str, columns: Mapping[str, object]) -> None:
        values = {name: storable(value) for name, value in columns.items()}
        self._update(submissions.c.id, submission_id, updated_at_ms=now_ms(), **values)

    def events(self, submission_id: str) -> list[Event]:
        query = events.select().where(events.c.submission_id == submission_id).order_by(events.c.id)
        return [Event(Status(row.stage), row.detail, row.at_ms) for row in self.db.execute(query)]

    def _read(self, query: sa.Executable) -> list[Submission]:
        return [read_submission(row) for row in self.db.execute(query)]

    def _append_event(self, submission_id: str, stage: Status, detail: Json | None) -> None:
        row = {"submission_id": submission_id, "stage": stage, "detail": storable(detail)}
        self._insert(events, **row, at_ms=now_ms())
        self._changes.append((submission_id, f"now {stage}" + (f": {detail}" if detail else "")))


def read_submission(row: Row) -> Submission:
    """Returns the submission in a row of `WITH_SCORE`."""
    fields = {**row._asdict(), "status": Status(row.status)}
    del fields["score"], fields["no_score_reason"], fields["score_id"]
    if row.score_id is not None:
        fields |= {"outcome": read_outcome(row), "labels": Labels.model_validate(row.labels)}
    return Submission(**fields)
