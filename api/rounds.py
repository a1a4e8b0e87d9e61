"""Rounds: the hash of each seed from the start, and the seed once it can help nobody."""

from fastapi import APIRouter
from pydantic import BaseModel

from api.dependencies import PlatformParam
from api.paging import Limit, Offset, Page, Paged

router = APIRouter()


class RoundRow(BaseModel):
    number: int
    first_epoch: int
    last_epoch: int
    commitment: str
    seed: str | None


class Rounds(Paged):
    rounds: list[RoundRow]


@router.get("/v1/rounds")
def list_rounds(platform: PlatformParam, limit: Limit = 50, offset: Offset = 0) -> Rounds:
    """Newest first. `commitment` is the SHA-256 of the seed, which is null until revealed."""
    page = Page.of(limit, offset)
    with platform.store.read() as tx:
        found, next_offset = page.cut(tx.rounds.newest(page.to_fetch, offset=offset))
    rows = [RoundRow.model_validate(round.published()) for round in found]
    return Rounds(rounds=rows, next_offset=next_offset)
