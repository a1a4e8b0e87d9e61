"""Applies the fixed rules that every verdict passes through, with or without a model's review."""

from collections.abc import Iterator
from dataclasses import dataclass

from prism_core.review import CHEAT_CODES, COPY_CODES, Finding, ReviewInput, Verdict
from prism_core.screening.copy_gate import COPY_BPS, SUSPICIOUS_BPS
from prism_core.submission import Json

CLEAN = "No offline rule fired. No model has read this submission."
OVERRULED = "The reviewer suspected only copying, which the copy gate's number decides."
_SEVERITY = ("clean", "suspicious", "cheat")


@dataclass(frozen=True, kw_only=True)
class OfflineReviewer:
    """A reviewer that applies only the fixed rules. It needs no model and no network."""

    min_plausible_bpb: float
    name: str = "offline"

    def similarity(self, case: ReviewInput) -> None:
        return None

    def quality(self, case: ReviewInput) -> None:
        return None

    def review(self, case: ReviewInput) -> Verdict:
        opinion = Verdict(verdict="clean", rationale=CLEAN, reviewer=self.name)
        return settle(case, opinion, min_plausible_bpb=self.min_plausible_bpb)


def settle(case: ReviewInput, opinion: Verdict, *, min_plausible_bpb: float) -> Verdict:
    """Returns the most severe verdict of the metrics rules, the copy gate and the reviewer."""
    views = []
    if case.metrics is not None and (found := list(_implausible(case.metrics, min_plausible_bpb))):
        views.append(Verdict.against(found, reviewer=opinion.reviewer))
    views += [*_copy_band(case, opinion.reviewer), _admissible(opinion)]
    views = [view for view in views if not view.is_clean] or views
    nearest = case.neighbours[0] if case.neighbours else None
    return Verdict(
        verdict=max((view.verdict for view in views), key=_SEVERITY.index),
        cheat_codes=tuple(dict.fromkeys(code for view in views for code in view.cheat_codes)),
        rationale=" ".join(view.rationale for view in views),
        reviewer=opinion.reviewer,
        nearest_id=nearest.id if nearest else None,
        similarity_bps=nearest.similarity_bps if nearest else None,
    )


def _admissible(opinion: Verdict) -> Verdict:
    """Drops the reviewer's charges of copying, which the copy gate decides. Other charges stand."""
    codes = [code for code in opinion.cheat_codes if code not in COPY_CODES]
    if opinion.cheat_codes and not codes:
        return Verdict(verdict="clean", rationale=OVERRULED, reviewer=opinion.reviewer)
    rationale = opinion.rationale
    if odd := [code for code in codes if code not in CHEAT_CODES]:
        rationale += f" Unknown codes: {', '.join(odd)}."
    known = tuple(code if code in CHEAT_CODES else "other" for code in codes)
    return opinion.model_copy(update={"cheat_codes": known, "rationale": rationale})


def _copy_band(case: ReviewInput, reviewer: str) -> Iterator[Verdict]:
    if not case.neighbours or (nearest := case.neighbours[0]).similarity_bps < SUSPICIOUS_BPS:
        return
    is_copy = nearest.similarity_bps >= COPY_BPS
    code = "ast_architecture_copy" if is_copy else "near_identical_harness_copy"
    yield Verdict(
        verdict="cheat" if is_copy else "suspicious",
        cheat_codes=(code,),
        rationale=f"{code}: The code that it adds matches {nearest.id} at "
        f"{nearest.similarity_bps} of 10000; {SUSPICIOUS_BPS} or more earns nothing.",
        reviewer=reviewer,
    )


def _implausible(metrics: Json, min_bits_per_token: float) -> Iterator[Finding]:
    bits, tokens, wall_s = metrics["bpb"], metrics["tokens_seen"], metrics["wall_clock_seconds"]
    if bits <= 0 or (bits < 0.2 and tokens < 64):
        yield Finding("inconsistent_metrics", f"{bits:.3g} bits a token after {tokens} tokens.")
    elif bits < min_bits_per_token:
        yield Finding("non_causal_label_leak", f"No causal model reaches {bits:.3g} bits a token.")
    if wall_s < 0.01 and tokens > 10_000:
        yield Finding("inconsistent_metrics", f"{tokens} tokens in {wall_s:.3g} s.")
