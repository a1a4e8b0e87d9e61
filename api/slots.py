"""What a miner asks before submitting: is my slot open, and what will it cost?"""

from typing import Annotated

from fastapi import APIRouter, Path

from api.dependencies import PlatformParam
from prism_core.hotkeys import parse_hotkey
from prism_core.lifecycle import BLOCKED_WINDOW_MS, SlotState
from prism_core.record import Record
from prism_resources.clock import now_ms
from prism_services.cost import Cost, cost

router = APIRouter()


class SlotBody(Record):
    hotkey: str
    state: SlotState
    submission_id: str | None
    since_ms: int | None
    admits: bool
    """Whether the slot would take a patch now. The hotkey must also be on the subnet."""
    open_until_ms: int | None
    """When a `blocked` slot stops taking patches."""


@router.get("/v1/slots/{hotkey}")
def get_slot(
    hotkey: Annotated[str, Path(description="Hex or SS58.", examples=["a1" * 32])],
    platform: PlatformParam,
) -> SlotBody:
    """A hotkey that has never submitted has an open slot."""
    hotkey = parse_hotkey(hotkey)
    with platform.store.read() as tx:
        slot = tx.slots.get(hotkey)
    is_blocked = slot.state is SlotState.BLOCKED
    return SlotBody(
        hotkey=hotkey,
        state=slot.state,
        submission_id=slot.submission_id,
        since_ms=slot.since_ms or None,
        admits=slot.admits(now_ms()),
        open_until_ms=slot.since_ms + BLOCKED_WINDOW_MS if is_blocked else None,
    )


@router.get("/v1/cost")
def get_cost(platform: PlatformParam) -> Cost:
    """The most that one pod can cost, and what the last scored runs did."""
    return cost(platform)
