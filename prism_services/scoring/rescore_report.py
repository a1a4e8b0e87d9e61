"""Describes a rescoring for people, in the same words on the command line and in Dagster."""

from collections.abc import Iterator, Mapping
from typing import Self

from prism_core.outcome import value_of
from prism_core.record import Record
from prism_resources.settings import Settings
from prism_services.scoring.rescore import RescorePlan

HEADERS = ("submission", "label", "old score", "new score", "old rank", "new rank", "why")


class Move(Record):
    """A score is None where there is none, and a rank where the row cannot be paid."""

    submission_id: str
    miner_hotkey: str
    label: str | None
    old_score: int | None
    new_score: int | None
    old_rank: int | None
    new_rank: int | None
    why: str | None
    """Why it has no score, or the gates of the composite that it fails."""

    @property
    def cells(self) -> tuple[str | int | None, ...]:
        """In the order of `HEADERS`."""
        figures = (self.old_score, self.new_score, self.old_rank, self.new_rank)
        return (self.submission_id[:12], self.label, *figures, self.why)


class RescoreReport(Record):
    rule: str
    can_apply: bool
    runs: int
    """How many were scored again."""
    changed: int
    """How many of them get a new score record."""
    moves: list[Move]
    """Each row whose score or rank differs, by its new rank and then its old."""
    old_champion: str | None
    new_champion: str | None
    """The submissions that rank first."""
    champion_changes: bool
    notes: list[str]

    @classmethod
    def of(cls, plan: RescorePlan, settings: Settings) -> Self:
        old, new, last = _first(plan.old_ranks), _first(plan.new_ranks), len(plan.rows) + 1
        moves = [
            move
            for move in (_move(plan, id) for id in plan.rows)
            if (move.old_score, move.old_rank) != (move.new_score, move.new_rank)
        ]
        return cls(
            rule=plan.rule.name,
            can_apply=not (plan.preview_because or plan.refused_because),
            runs=len(plan.versions),
            changed=len(plan.changes),
            moves=sorted(moves, key=lambda move: (move.new_rank or last, move.old_rank or last)),
            old_champion=old,
            new_champion=new,
            champion_changes=old != new,
            notes=list(_notes(plan, settings)),
        )

    @property
    def summary(self) -> str:
        """What the rescoring changes, for when it is applied."""
        return self._in_words("change", "changes", "stays")

    @property
    def preview(self) -> str:
        """What the rescoring would change, for when it is not applied."""
        words = self._in_words("would change", "would change", "would stay")
        return f"{words} Nothing was written."

    def _in_words(self, change: str, changes: str, stays: str) -> str:
        old, new = (id[:12] if id else "nobody" for id in (self.old_champion, self.new_champion))
        crown = f"{changes} from {old} to {new}" if self.champion_changes else f"{stays} {old}"
        counts = f"Under {self.rule}, {self.changed} of {self.runs} scores {change}."
        return " ".join([counts, f"The champion {crown}.", *self.notes])


def _first(ranks: Mapping[str, int]) -> str | None:
    return min(ranks, key=ranks.__getitem__, default=None)


def _move(plan: RescorePlan, id: str) -> Move:
    row, scored = plan.rows[id], plan.changes.get(id)
    failed = scored.composite.reasons if scored and scored.composite else ()
    gates = ", ".join(dict.fromkeys(reason["gate"] for reason in failed))
    return Move(
        submission_id=id,
        miner_hotkey=row.miner_hotkey,
        label=row.label,
        old_score=value_of(row.outcome),
        new_score=value_of((scored or row).outcome),
        old_rank=plan.old_ranks.get(id),
        new_rank=plan.new_ranks.get(id),
        why=(scored.why if scored else None) or gates or None,
    )


def _notes(plan: RescorePlan, settings: Settings) -> Iterator[str]:
    if settings.emission_mode == "sig":
        yield "Under `sig` the crown also follows the paired test."
    if plan.to_regrade:
        yield (
            f"{plan.to_regrade} run(s) were graded before their pack was corrected: "
            "launch the job `regrade`, then rescore."
        )
    if plan.preview_because:
        yield f"This is only a preview: {plan.preview_because}."
    elif plan.refused_because:
        yield f"It cannot be applied: {plan.refused_because}."
