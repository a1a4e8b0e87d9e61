"""Routes that read a submission: its state, its patch, its metrics and its answers."""

import hashlib
import json
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, BeforeValidator, Field

from api.auth import check_may_read_patch
from api.dependencies import (
    MAX_ROWS,
    Limit,
    Offset,
    Page,
    Paged,
    PageParam,
    PlatformParam,
    SubmissionId,
    paging,
)
from api.routes.models import Detail, DetailWithEvents, Events, Row, Rows, RunBody, RunReceipt
from api.routes.request_docs import SIGNED
from eval_packs.grading.run_metrics import RunMetrics
from eval_packs.groups.contamination import MirrorPair
from prism_core.errors import Refusal
from prism_core.hotkeys import parse_hotkey
from prism_core.intake.patch import DiffStat, diffstat
from prism_core.lifecycle import Status
from prism_core.submission import Json
from prism_resources.runs import Run
from prism_resources.store import Transaction
from prism_services.audit.playground import journal
from prism_services.intake.zone_b import ReportChain
from prism_services.reporting.advice import advice
from prism_services.reporting.visibility import patch_is_public, public_metrics, why_withheld
from prism_services.runs.schedule import place_of

MAX_TRACES = 200
Clusters = dict[str, float]
Source = Literal["battery", "playground", "all"]
Withheld = Annotated[str | None, Field(description="Why a part is left out for now, or null.")]

router = APIRouter(prefix="/v1/submissions")


@router.get("")
def list_submissions(
    platform: PlatformParam,
    status: Annotated[Status | None, BeforeValidator(lambda text: text or None)] = None,
    miner: str | None = None,
    limit: Limit = 50,
    offset: Offset = 0,
) -> Rows:
    """List submissions, newest first, optionally of one status or one miner."""
    statuses, hotkey = [status] if status else None, parse_hotkey(miner) if miner else None
    with platform.store.read() as tx:
        query = partial(tx.submissions.newest, statuses=statuses, miner_hotkey=hotkey)
        shown, next_offset = Page(min(limit, MAX_ROWS), offset).fetch(query)
    return Rows(submissions=[Row.of(each) for each in shown], next_offset=next_offset)


@router.get("/{submission_id}")
def get_submission(submission_id: SubmissionId, platform: PlatformParam) -> DetailWithEvents:
    """Get a submission with its runs, metrics, verdicts and events."""
    with platform.store.read() as tx:
        submission, run = tx.submissions.get(submission_id), tx.runs.latest(submission_id)
        metrics = tx.runs.metrics_json(run.id) if run else None
        shown, withheld = public_metrics(tx, run) if run else (None, None)
        similarity = tx.reviews.answer(submission_id, "similarity")
        bundle = tx.submissions.bundle(submission_id)
        detail = Detail.of(
            submission,
            pin_id=bundle.pin_id,
            queue_position=place_of(tx, submission),
            advice=advice(tx, submission),
            pod_provider=run and run.backend,
            runs=[RunBody.of(each) for each in tx.runs.of(submission_id)],
            receipt=_receipt(run, metrics) if run and metrics else None,
            architecture_sha256=submission.arch_id and tx.architectures.digest(submission.arch_id),
            training_sha256=hashlib.sha256(bundle.patch).hexdigest(),
            metrics=shown,
            metrics_withheld=withheld,
            screening=tx.runs.verdict(submission_id, None),
            similarity=similarity and {**similarity, "kind": similarity["kind"].capitalize()},
            review=tx.reviews.answer(submission_id, "quality"),
            agentic=run and tx.runs.verdict(submission_id, run.id),
            eval=_eval_block(tx, submission_id, run),
        )
        return DetailWithEvents(submission=detail, events=tx.submissions.events(submission_id))


def _receipt(run: Run, metrics: Json) -> RunReceipt:
    canonical = json.dumps(metrics, sort_keys=True, separators=(",", ":"))
    return RunReceipt(
        provider=run.backend,
        pod_id=run.pod_id,
        image_digest=run.rental.image if run.rental else None,
        submission_hash=run.submission_id,
        metrics_hash=hashlib.sha256(canonical.encode()).hexdigest(),
        termination_verified=run.is_confirmed_gone,
    )


def _eval_block(tx: Transaction, submission_id: str, run: Run | None) -> Json | None:
    composite = tx.scores.composite(submission_id)
    if composite is None or run is None:
        return None
    mode = tx.scores.scales(submission_id)[submission_id].mode
    return {**composite, "scoring_mode": mode, "eval_tier": tx.runs.eval_tier(run.id)}


@router.get("/{submission_id}/events")
def get_events(
    submission_id: SubmissionId, platform: PlatformParam, page: Annotated[Page, paging(MAX_ROWS)]
) -> Events:
    """List a submission's events, oldest first. The list is empty for an unknown id."""
    with platform.store.read() as tx:
        known = tx.submissions.find(submission_id)
        events = tx.submissions.events(submission_id) if known else []
    shown, next_offset = page.within(events)
    return Events(events=shown, next_offset=next_offset)


class Diff(BaseModel):
    submission_id: str
    pin_id: str
    patch: str
    diffstat: DiffStat


@router.get("/{submission_id}/diff", openapi_extra=SIGNED)
def get_diff(
    submission_id: SubmissionId, request: Request, response: Response, platform: PlatformParam
) -> Diff:
    """Get a submission's patch. Until it is `terminated` or `rejected`, its hotkey must sign."""
    with platform.store.read() as tx:
        submission = tx.submissions.get(submission_id)
    if not patch_is_public(submission):
        check_may_read_patch(request, platform, submission)
        response.headers["Cache-Control"] = "no-store"
    with platform.store.read() as tx:
        bundle = tx.submissions.bundle(submission_id)
    return Diff(
        submission_id=submission_id,
        pin_id=bundle.pin_id,
        patch=bundle.patch.decode(),
        diffstat=diffstat(bundle.patch),
    )


class Measure(BaseModel):
    key: str
    value: float
    clusters: Clusters


class Mirror(BaseModel):
    group: str
    metric: str
    public_value: float
    mirror_value: float
    public_clusters: Clusters
    mirror_clusters: Clusters


class ZoneA(BaseModel):
    submission_id: str
    zone: Literal["a"] = "a"
    provenance: Literal["organizer-measured"] = "organizer-measured"
    metrics: list[Measure]
    mirrors: list[Mirror]
    withheld: Withheld


class ZoneB(ReportChain, Paged):
    pass


@router.get("/{submission_id}/metrics")
def get_metrics(
    submission_id: SubmissionId,
    platform: PlatformParam,
    page: PageParam,
    zone: Annotated[str, Query(json_schema_extra={"enum": ["a", "b"]})] = "a",
) -> ZoneA | ZoneB:
    """Get what the examiner measured (zone A), or a page of what the miner reported (zone B)."""
    if (zone := zone.lower()) not in ("a", "b"):
        raise Refusal("invalid_zone", "zone must be a or b")
    with platform.store.read() as tx:
        tx.submissions.get(submission_id)
        if zone == "b":
            reports, next_offset = page.fetch(partial(tx.zone_b.reports, submission_id))
            return ZoneB(reports=reports, next_offset=next_offset)
        run = tx.runs.latest(submission_id)
        metrics, withheld = public_metrics(tx, run) if run else (None, None)
    battery = RunMetrics.model_validate(metrics).battery if metrics else None
    return ZoneA(
        submission_id=submission_id,
        metrics=[
            Measure(key=key, value=each.value, clusters=each.clusters)
            for key, each in sorted(battery.metrics.items() if battery else ())
        ],
        mirrors=[_mirror(pair) for pair in (battery.mirrors if battery else ())],
        withheld=withheld,
    )


def _mirror(pair: MirrorPair) -> Mirror:
    return Mirror(
        group=pair.group,
        metric=pair.metric,
        public_value=pair.public.value,
        mirror_value=pair.private.value,
        public_clusters=pair.public.clusters,
        mirror_clusters=pair.private.clusters,
    )


class Traces(Paged):
    truncated: bool
    caps: dict[str, int]
    n_items: int
    bytes_approx: int
    offset: int
    limit: int
    total: int = Field(description="How many items pass the `group` filter.")
    items: list[Json]


class Inference(BaseModel):
    submission_id: str
    provenance: Literal["organizer-measured"] = "organizer-measured"
    source: Source
    battery: Traces | None
    playground: list[Json]
    withheld: Withheld


@router.get("/{submission_id}/inference")
def get_inference(
    submission_id: SubmissionId,
    platform: PlatformParam,
    source: Source = "battery",
    group: Annotated[str | None, Query(examples=["g2"])] = None,
    limit: Annotated[int, Query(description=f"Brought within 1 to {MAX_TRACES}.")] = 50,
    offset: Offset = 0,
) -> Inference:
    """Get what the model was asked and what it answered, once the exam is no longer in use."""
    with platform.store.read() as tx:
        tx.submissions.get(submission_id)
        run = tx.runs.latest(submission_id)
        withheld = why_withheld(tx, run) if run else None
    battery, completions = None, []
    if run and not withheld:
        if source != "playground" and (path := platform.home.run_files(run).traces).exists():
            page = Page(min(max(limit, 1), MAX_TRACES), offset)
            battery = _traces(json.loads(path.read_bytes()), group, page)
        if source != "battery":
            completions = journal(platform.home, run)
    return Inference(
        submission_id=submission_id,
        source=source,
        battery=battery,
        playground=completions,
        withheld=withheld,
    )


def _traces(stored: Json, group: str | None, page: Page) -> Traces:
    chosen = [item for item in stored["items"] if not group or item["group"] == group.lower()]
    items, next_offset = page.within(chosen)
    shown = {"items": items, "total": len(chosen), "next_offset": next_offset}
    return Traces.model_validate({**stored, **vars(page), **shown})
