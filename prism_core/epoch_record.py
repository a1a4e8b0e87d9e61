"""Defines an epoch's record: all that the emission rule read, and the leaves that it gave.

A record is public as soon as its epoch is sealed, so it holds no secret. A round appears as its
commitment, the sealed text as its hash, and each document's loss under `sig` as a digest.
"""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field

from prism_core.emission import Emission, ScoreRow, Standing, emit_epoch
from prism_core.emission.credit import Measurement
from prism_core.emission.crown import PAIRED_METRICS
from prism_core.evidence import Hex32, Hex64
from prism_core.leaves import Leaf
from prism_core.outcome import NoScore, Outcome, Reason, Score, value_of
from prism_core.record import Record
from prism_core.scoring.final import ScoringMode
from prism_core.submission import Json, Labels

ORDER_SHOWN = 10
Count = Annotated[int, Field(ge=0, lt=2**63)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Measurements = dict[str, dict[str, dict[str, float]]]
"""Values by metric and then by document, under the digest by which a record names them."""


class Commitment(Record):
    number: Count
    commitment: Hex32


class Told(Record):
    """A hotkey with a score, or with the reason for having none."""

    hotkey: Hex32
    score: Count | None
    no_score_reason: Reason | None

    @property
    def outcome(self) -> Outcome:
        if self.score is not None:
            return Score(self.score)
        return NoScore(self.no_score_reason or Reason.NOT_ATTEMPTED)

    @staticmethod
    def fields_of(hotkey: str, outcome: Outcome) -> Json:
        reason = int(outcome.reason) if isinstance(outcome, NoScore) else None
        return {"hotkey": hotkey, "score": value_of(outcome), "no_score_reason": reason}


class RecordedLeaf(Told):
    signature: Hex64

    @classmethod
    def of(cls, leaf: Leaf) -> Self:
        return cls(**cls.fields_of(leaf.hotkey, leaf.outcome), signature=leaf.signature.hex())

    def in_epoch(self, epoch: int) -> Leaf:
        return Leaf(self.hotkey, epoch, self.outcome, bytes.fromhex(self.signature))


class Grounds(Record):
    """What a score rested on when the leaves were composed."""

    run_id: Count
    launch_round: Commitment
    exam_round: Commitment
    manifest_sha256: Hex32
    replay_digest: Hex32
    grader_version: int
    corrections_id: int | None
    verdict: Literal["clean", "suspicious", "cheat"]
    scoring_mode: ScoringMode
    scoring_version: int
    anchor_version: int | None


class Slice(Record):
    """One model's losses on one round's draw from one pack, which the paired test reads."""

    round: Count
    pack_digest: Hex32
    sha256: Hex32
    is_rerun: bool


class Entry(Told):
    submission_id: Hex32
    profile: str
    competition_id: str
    labels: Labels
    payable: bool
    sealed_loss: Annotated[Finite, Field(ge=0)] | None
    arch_id: str | None
    arch_owner: Hex32 | None
    grounds: Grounds | None
    """Null if the outcome rests on no graded run, as after a rejection."""
    axes: dict[str, Finite]
    regressed: bool
    slices: list[Slice]
    """Its own slice first. Empty unless the paired test could read them."""


class PayTerms(Record):
    emission_mode: Literal["wta", "top3", "sig"]
    loss_margin: Annotated[Finite, Field(ge=0)]
    owner_arch_credit_bps: Count
    pay_unattested: bool
    profile: str
    competition_id: str
    scoring_rule: str | None
    recipe: Json
    """The store's terms: the chain, netuid, tier, pin, corpus and caps."""
    anchor_sets: dict[str, str]
    """The exact text of each anchor set that an entry was scored with, by its version."""


class Previous(Record):
    """The last earlier epoch that had leaves."""

    epoch: Count
    revision: Count
    standing: Standing | None


class EpochRecord(Record):
    format: Literal[1]
    epoch: Count
    revision: Count
    public_key: Hex32
    observed_at_ms: Count
    """When the epoch was first seen. The champion's tenure is counted up to it."""
    round: Commitment | None
    sealed_text_sha256: Hex32 | None
    terms: PayTerms
    uids: dict[Hex32, Count]
    previous: Previous | None
    entries: list[Entry]
    """The field: the competing scores of the hotkeys in `uids`, oldest first."""
    order: list[Hex32]
    """The first ten submissions in the order of pay, one for each hotkey."""
    standing: Standing | None
    leaves: list[RecordedLeaf]
    merkle_root: Hex32
    final_vector: list[tuple[int, int]]

    def rows(self, measurements: Measurements | None = None) -> list[ScoreRow]:
        """Returns the field as the emission rule takes it."""
        return [_row(entry, measurements) for entry in self.entries]

    def emission(self, measurements: Measurements) -> Emission:
        """Applies the rule to the field again. `measurements` must hold each slice's digest."""
        return emit_epoch(
            self.rows(measurements),
            self.uids,
            mode=self.terms.emission_mode,
            margin=self.terms.loss_margin,
            owner_bps=self.terms.owner_arch_credit_bps,
            arch_owners={
                e.arch_id: e.arch_owner for e in self.entries if e.arch_id and e.arch_owner
            },
            previous=self.previous.standing if self.previous else None,
            now_ms=self.observed_at_ms,
        )


class SignedRecord(Record):
    record: EpochRecord
    signature: Hex64
    measurements: Measurements
    """The content of each of the record's slices, once its round is revealed."""


def paired_values(measurement: Measurement) -> dict[str, Mapping[str, float]]:
    """Returns the part of a measurement that the paired test reads."""
    return {metric: measurement[metric] for metric in PAIRED_METRICS if metric in measurement}


def _row(entry: Entry, measurements: Measurements | None) -> ScoreRow:
    return ScoreRow(
        entry.hotkey,
        entry.outcome,
        weight_eligible=entry.payable,
        arch_id=entry.arch_id,
        submission_id=entry.submission_id,
        loss=entry.sealed_loss or 0.0,
        contamination_checked=entry.labels.contamination_checked,
        axes=entry.axes,
        regressed=entry.regressed,
        measurements={}
        if measurements is None
        else {f"{s.round}/{s.pack_digest}": measurements[s.sha256] for s in entry.slices},
    )
