"""Rounds: the hash of each seed from the start, and the seed once it can help nobody."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel

from api.dependencies import PlatformParam

MAX_ROWS = 500

router = APIRouter()


class RoundRow(BaseModel):
    number: int
    first_epoch: int
    last_epoch: int
    commitment: str
    seed: str | None


class Rounds(BaseModel):
    rounds: list[RoundRow]


@router.get("/v1/rounds")
def list_rounds(
    platform: PlatformParam,
    limit: Annotated[int, Query(ge=1, description=f"More than {MAX_ROWS} gets {MAX_ROWS}.")] = 50,
    offset: Annotated[int, Query(ge=0, lt=1 << 31)] = 0,
) -> Rounds:
    """Newest first. `commitment` is the SHA-256 of the seed, which is null until revealed."""
    with platform.store.read() as tx:
        found = tx.rounds.newest(min(limit, MAX_ROWS), offset=offset)
    return Rounds(rounds=[RoundRow.model_validate(round.published()) for round in found])
