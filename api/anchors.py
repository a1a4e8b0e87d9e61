"""Anchor sets, the commitments to them, and the measured seed variance."""

from fastapi import APIRouter
from pydantic import Field

from api.dependencies import PlatformParam
from api.paging import Limit, Offset, Page, Paged
from prism_services.anchors import Catalogue, Preregistrations, catalogue, preregistrations

router = APIRouter()


class AnchorPage(Catalogue, Paged):
    pass


class PreregistrationPage(Preregistrations):
    next_offset: int | None = Field(default=None, exclude_if=lambda offset: offset is None)
    """The next page's `offset`. Left out on the last page."""


@router.get("/v1/anchors")
def list_anchors(platform: PlatformParam, limit: Limit = 50, offset: Offset = 0) -> AnchorPage:
    """By version. `prereg_hash` is the SHA-256 of `json`, the set's exact text."""
    known = catalogue(platform)
    shown, next_offset = Page.of(limit, offset).within(known.anchors)
    return AnchorPage(anchors=shown, seed_variance=known.seed_variance, next_offset=next_offset)


@router.get("/v1/preregistration")
def list_preregistrations(
    platform: PlatformParam, limit: Limit = 50, offset: Offset = 0
) -> PreregistrationPage:
    """Oldest first. A set is here before anything in `live` is scored against it."""
    shown, next_offset = Page.of(limit, offset).within(preregistrations(platform).preregistrations)
    return PreregistrationPage(preregistrations=shown, next_offset=next_offset)
