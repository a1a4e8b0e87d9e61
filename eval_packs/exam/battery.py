"""Sets what an exam asks. The key records the battery, so the same exam can be drawn again."""

import hmac
from typing import Self

from eval_packs.exam.questions import Size
from eval_packs.pack.tasks import G2_TASKS, GROUPS
from harness.protocol.message import optional
from prism_core.record import Record

SHARES = {
    "g1": 0.05, "g2": 0.22, "g3": 0.08, "g4": 0.08, "g5": 0.29, "g7": 0.12, "g8": 0.09,
    "mirror": 0.07,
}  # fmt: skip
"""Each exam section's share of the time. `mirror` is the contamination check's public side."""
SECTIONS = (*SHARES, "g6")
G6_BUDGET_S = 600.0
"""G6 has a separate budget, because it replaces the probes that are allowed during training."""
DISCRIMINATING = ("lambada", "hellaswag", "piqa", "arc_easy")
"""The G2 tasks on which models of this size differ, and which so get more rows."""
SIZES: dict[Size, dict[str, int]] = {
    "dev": {"g1_documents": 16, "g3_items": 24, "g4_items": 24, "curve_chars": 512},
    # G4's contamination check needs this many items to tell memorising from noise.
    "live": {"g1_documents": 400, "g3_items": 120, "g4_items": 240, "curve_chars": 2048},
}


class Battery(Record):
    size: Size
    groups: tuple[str, ...] = GROUPS
    g1_documents: int
    g2_tasks: tuple[str, ...] = G2_TASKS
    g2_cap: int = 200
    g2_cap_usable: int = 400
    g3_items: int
    """The items for each metric, as is `g4_items`."""
    g4_items: int
    curve_chars: int
    bpb_threshold: float = 1.5
    four_way_lambada: bool = False
    """Also asks LAMBADA as a choice of four words, which anchor sets v0 and v1 score."""
    reference_logprobs: bool = False
    """Also asks for each LAMBADA answer's log-probability. That leaks it, so no contest may."""
    mirrors: bool = True
    budget_s: float | None = None
    draw: int | None = optional()
    """Numbers a verification's own draw, whose questions no other run of its round is asked."""

    def question_seed(self, seed: bytes) -> bytes:
        return seed if self.draw is None else hmac.digest(seed, b"draw/%d" % self.draw, "sha256")

    @classmethod
    def sized(cls, size: Size, **changes: object) -> Self:
        return cls.model_validate({"size": size, **SIZES[size], **changes})

    def g2_rows(self, task: str) -> int:
        return max(self.g2_cap, self.g2_cap_usable) if task in DISCRIMINATING else self.g2_cap

    @property
    def budgets_s(self) -> dict[str, float]:
        """Each section's time limit, in the order of `SECTIONS`. Empty if there is no limit."""
        if self.budget_s is None:
            return {}
        return {name: share * self.budget_s for name, share in SHARES.items()} | {"g6": G6_BUDGET_S}
