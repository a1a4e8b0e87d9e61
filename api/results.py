"""What a submission changed, and what was measured of it."""

import json
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from api.dependencies import PlatformParam, SubmissionId
from api.documents import SIGNED
from api.identity import check_may_read_patch
from api.paging import Limit, Offset, Page, Paged
from prism_core.errors import Refusal
from prism_core.intake.patch import DiffStat, diffstat
from prism_core.submission import Json
from prism_services.playground import journal
from prism_services.run_files import run_files
from prism_services.visibility import patch_is_public, public_metrics, why_withheld
from prism_services.zone_b import ReportChain, chain_of

MAX_TRACES = 200

Clusters = dict[str, float]
Source = Literal["battery", "playground", "all"]
Withheld = Annotated[str | None, Field(description="Why a part is left out for now, if one is.")]

router = APIRouter(prefix="/v1/submissions")


class Diff(BaseModel):
    submission_id: str
    pin_id: str
    patch: str
    diffstat: DiffStat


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


class Traces(Paged):
    truncated: bool
    caps: dict[str, int]
    n_items: int
    bytes_approx: int
    offset: int
    limit: int
    total: int = Field(description="After the `group` filter.")
    items: list[Json]


class Inference(BaseModel):
    submission_id: str
    provenance: Literal["organizer-measured"] = "organizer-measured"
    source: Source
    battery: Traces | None
    playground: list[Json]
    withheld: Withheld


@router.get("/{submission_id}/diff", openapi_extra=SIGNED)
def get_diff(
    submission_id: SubmissionId, request: Request, response: Response, platform: PlatformParam
) -> Diff:
    """Public once it is `terminated` or `rejected`. Until then, its hotkey must sign."""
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


@router.get("/{submission_id}/metrics")
def get_metrics(
    submission_id: SubmissionId,
    platform: PlatformParam,
    zone: Annotated[str, Query(json_schema_extra={"enum": ["a", "b"]})] = "a",
    limit: Limit = 50,
    offset: Offset = 0,
) -> ZoneA | ZoneB:
    """Zone A is what the examiner measured. Zone B, which is paged, is what the miner reported."""
    if (zone := zone.lower()) not in ("a", "b"):
        raise Refusal("invalid_zone", "zone must be a or b")
    with platform.store.read() as tx:
        tx.submissions.get(submission_id)
        if zone == "b":
            chain = chain_of(tx, submission_id)
            reports, next_offset = Page.of(limit, offset).within(chain.reports)
            return ZoneB(**{**dict(chain), "reports": reports}, next_offset=next_offset)
        run = tx.runs.latest(submission_id)
        metrics, withheld = public_metrics(tx, run) if run else (None, None)
    battery = (metrics or {}).get("battery", {})
    return ZoneA(
        submission_id=submission_id,
        metrics=[
            Measure(key=key, value=each["value"], clusters=each.get("clusters", {}))
            for key, each in sorted(battery.get("metrics", {}).items())
        ],
        mirrors=[_mirror(pair) for pair in battery.get("mirrors", [])],
        withheld=withheld,
    )


@router.get("/{submission_id}/inference")
def get_inference(
    submission_id: SubmissionId,
    platform: PlatformParam,
    source: Source = "battery",
    group: Annotated[str | None, Query(examples=["g2"])] = None,
    limit: Annotated[int, Query(description=f"Brought within 1 to {MAX_TRACES}.")] = 50,
    offset: Offset = 0,
) -> Inference:
    """What the model was asked and what it answered, once the exam is no longer in use."""
    with platform.store.read() as tx:
        tx.submissions.get(submission_id)
        run = tx.runs.latest(submission_id)
        withheld = why_withheld(tx, run) if run else None
    battery, completions = None, []
    if run and not withheld:
        if source != "playground" and (path := run_files(platform, run).traces).exists():
            page = Page.of(max(limit, 1), offset, most=MAX_TRACES)
            battery = _traces(json.loads(path.read_bytes()), group, page)
        if source != "battery":
            completions = journal(platform, run)
    return Inference(
        submission_id=submission_id,
        source=source,
        battery=battery,
        playground=completions,
        withheld=withheld,
    )


def _mirror(pair: Json) -> Mirror:
    sides = {
        f"{side}_{part}": pair[side][part]
        for side in ("public", "mirror")
        for part in ("value", "clusters")
    }
    return Mirror(group=pair["group"], metric=pair["metric"], **sides)


def _traces(stored: Json, group: str | None, page: Page) -> Traces:
    chosen = [item for item in stored["items"] if not group or item["group"] == group.lower()]
    items, next_offset = page.within(chosen)
    shown = {"items": items, "total": len(chosen), "next_offset": next_offset}
    return Traces.model_validate({**stored, **vars(page), **shown})
