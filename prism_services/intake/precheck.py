"""Tells a miner what the copy gate and the static rules would say, without spending a slot."""

from datetime import UTC, datetime
from typing import Literal

from prism_core.errors import Refusal
from prism_core.intake import Bundle
from prism_core.record import Record
from prism_core.screening.copy_gate import SUSPICIOUS_BPS
from prism_core.screening.static import StaticFinding, check_source
from prism_resources.chain import Chain
from prism_resources.clock import now_ms
from prism_resources.deployment import Deployment
from prism_services.intake.accept import apply_patch, member_of
from prism_services.screening.copy_gate import nearest
from prism_services.screening.screen import FINDINGS_SHOWN

DAILY_LIMIT = 3


class Quota(Record):
    day: str
    used: int
    limit: int = DAILY_LIMIT
    remaining: int
    identity: Literal["coldkey", "hotkey_fallback"]


class Precheck(Record):
    passes: bool
    """Whether both the copy gate and the static rules would let it through."""
    similar: bool
    verdict: Literal["clean", "copied"]
    """Of the copy gate alone."""
    message: str
    findings: list[StaticFinding]
    quota: Quota
    matched_against: str | None = None
    score: float | None = None
    """Given only for a hit, so that prechecks cannot be used to feel out a rival's code."""
    byte_identical: bool | None = None


class QuotaSpent(Refusal):
    def __init__(self, quota: Quota) -> None:
        message = f"you have used today's {quota.limit} prechecks; try again after 00:00 UTC"
        super().__init__("precheck_quota_exceeded", message, status=429)
        self.more = {
            "quota": quota.model_dump(),
            "similar": None,
            "verdict": None,
            "message": message,
        }


def precheck(deployment: Deployment, chain: Chain, bundle: Bundle, *, hotkey: str) -> Precheck:
    """Screens a patch and stores nothing of it. Raises Refusal, and then spends no quota."""
    member, _ = member_of(deployment, chain, hotkey)
    identity, day = member.coldkey or hotkey, datetime.fromtimestamp(now_ms() / 1000, UTC).date()

    def quota(used: int) -> Quota:
        kind: Literal["coldkey", "hotkey_fallback"] = (
            "coldkey" if member.coldkey else "hotkey_fallback"
        )
        return Quota(day=str(day), used=used, remaining=DAILY_LIMIT - used, identity=kind)

    with deployment.store.read() as tx:
        if (used := tx.reviews.prechecks_used(identity, str(day))) >= DAILY_LIMIT:
            raise QuotaSpent(quota(used))
    delta = apply_patch(deployment.pin, bundle)
    findings = check_source(delta)[:FINDINGS_SHOWN]
    matches = nearest(
        deployment, delta, hotkey=hotkey, coldkey=member.coldkey, before_ms=now_ms() + 1
    )
    with deployment.store.write() as tx:
        if (used := tx.reviews.prechecks_used(identity, str(day))) >= DAILY_LIMIT:
            raise QuotaSpent(quota(used))
        tx.reviews.spend_precheck(identity, str(day))

    hit = next((each for each in matches if each.similarity_bps >= SUSPICIOUS_BPS), None)
    problems = [
        *(["The code that it adds is too close to an earlier submission's."] if hit else []),
        *map(str, findings),
    ]
    return Precheck(
        passes=not problems,
        similar=hit is not None,
        verdict="copied" if hit else "clean",
        message="\n".join(problems) or "It passes. A real submission also goes to the reviewer.",
        findings=findings,
        quota=quota(used + 1),
        matched_against=f"subm:{hit.submission_id}" if hit else None,
        score=hit.similarity_bps / 10_000 if hit else None,
        byte_identical=hit.byte_identical if hit else None,
    )
