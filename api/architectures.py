"""The architecture registry."""

from fastapi import APIRouter

from api.dependencies import PlatformParam
from api.paging import Limit, Offset, Page, Paged
from prism_resources.store.architectures import Architecture

router = APIRouter()


class Architectures(Paged):
    architectures: list[Architecture]


@router.get("/v1/architectures")
def list_architectures(
    platform: PlatformParam, limit: Limit = 50, offset: Offset = 0
) -> Architectures:
    """Newest first. The first clean, scored run of some model code owns it."""
    page = Page.of(limit, offset)
    with platform.store.read() as tx:
        found, next_offset = page.cut(tx.architectures.newest(page.to_fetch, offset=offset))
    return Architectures(architectures=found, next_offset=next_offset)
