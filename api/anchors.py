"""Anchor sets, the commitments to them, and the measured seed variance."""

from fastapi import APIRouter

from api.dependencies import PlatformParam
from prism_services.anchors import Catalogue, Preregistrations, catalogue, preregistrations

router = APIRouter()


@router.get("/v1/anchors")
def list_anchors(platform: PlatformParam) -> Catalogue:
    """By version. `prereg_hash` is the SHA-256 of `json`, the set's exact text."""
    return catalogue(platform)


@router.get("/v1/preregistration")
def list_preregistrations(platform: PlatformParam) -> Preregistrations:
    """Oldest first. A set is here before anything in `live` is scored against it."""
    return preregistrations(platform)
