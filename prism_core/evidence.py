"""Defines what makes a run checkable: its manifest, its replay digest and its export's claims."""

import hashlib
import json
import struct
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field

from prism_core.audit import AuditReport
from prism_core.record import Record
from prism_core.review import Verdict
from prism_core.rounds import Round
from prism_core.scoring.final import SCORING_VERSIONS, ScoringMode

MANIFEST = "manifest.json"

Hex32 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Hex64 = Annotated[str, Field(pattern="^[0-9a-f]{128}$")]


class EvidenceFile(Record):
    path: str
    size: int
    sha256: str


class EvidenceManifest(Record):
    format: Literal[1] = 1
    files: list[EvidenceFile]

    def to_bytes(self) -> bytes:
        return json.dumps(self.model_dump(), indent=1).encode()

    @property
    def sha256(self) -> str:
        """Commits to every byte of the folder."""
        return hashlib.sha256(self.to_bytes()).hexdigest()


class Correction(Record):
    """The right answer to one item, in place of the one that a pack or a key holds."""

    group: str
    task: str
    row: int
    answer: int | str | list[str] = Field(repr=False)
    """A choice's position, a word, or the answers that a line may hold."""


class ItemGrade(NamedTuple):
    group: str
    task: str
    row: int
    metric: str
    value: float


@dataclass(frozen=True, kw_only=True)
class ReplayBasis:
    """The inputs and results that the replay digest hashes. They include no clock, log or host."""

    exam_sha256: str
    grader_version: int
    checkpoint_sha256: str
    finding_codes: Collection[str]
    g2_lattice: int
    items: Collection[ItemGrade]

    def encode(self) -> bytes:
        """Returns lines of tab-separated fields, as docs/evidence.md specifies them."""
        lines = [
            "prism-replay\t1",
            f"exam\t{self.exam_sha256}",
            f"grader\t{self.grader_version}",
            f"artifact\t{self.checkpoint_sha256}",
            *(f"finding\t{code}" for code in sorted(set(self.finding_codes))),
            f"g2\t{self.g2_lattice}",
            *sorted(map(_item_line, self.items)),
        ]
        return "".join(f"{line}\n" for line in lines).encode()

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.encode()).hexdigest()


def _item_line(item: ItemGrade) -> str:
    # Languages print floats differently, but agree on their bits. Adding 0.0 turns -0.0 into 0.0.
    bits = struct.pack(">d", item.value + 0.0).hex()
    return f"item\t{item.group}\t{item.task}\t{item.row}\t{item.metric}\t{bits}"


class RevealedRound(Record):
    number: int
    first_epoch: int
    last_epoch: int
    commitment: Hex32
    seed: Hex32

    @classmethod
    def of(cls, round: Round) -> Self:
        return cls.model_validate(round.public_fields())

    def opened(self) -> Round:
        """Returns the round of this seed. Its commitment is recomputed, not copied."""
        fields = self.model_dump(include={"number", "first_epoch", "last_epoch"})
        return Round(**fields, seed=bytes.fromhex(self.seed))


class ExportedResult(Record):
    verdict: Verdict
    score: int | None
    """None if a rescoring left the run without one."""
    replay_digest: Hex32
    grader_version: int
    scoring_mode: ScoringMode = "benchmarks"
    scoring_version: int = SCORING_VERSIONS["benchmarks"]
    anchor_set: str | None = None
    """The anchor set's exact text, so that it has the hash that was pre-registered."""
    sealed_loss: float | None = Field(default=None, exclude_if=lambda loss: loss is None)
    """Taken on trust, as the sealed text is no part of the evidence."""
    corrections: list[Correction] = Field(default_factory=list)
    """The corrections that were laid over the frozen key."""


class PublicAudit(Record):
    """An audit that reached a verdict."""

    audit_id: int
    claim_run_id: int
    verification_run_id: int | None
    passed: bool
    score_before: int | None
    score: int | None
    report: AuditReport


class Publication(Record):
    """What the API adds to an export, so that an epoch of any date can be checked against it."""

    public_key: Hex32
    run_id: int
    payer: Literal["miner", "operator"]
    audit_id: int | None
    """Set if the run is a verification."""
    is_latest: bool
    frozen: EvidenceManifest
    """The manifest as it was frozen. A file differs from it if the master's paths were cut out."""
    audits: list[PublicAudit]
    corrections: dict[int, list[Correction]]
    """What each of its pack's lists of corrections changes in this run's key, by the list's id."""
    sealed_losses: dict[Hex32, list[Annotated[float, Field(ge=0, le=1e15)]]]
    """This run's loss on each document of each retired text, by the text's hash."""


class Export(Record):
    """What the operator claims about the evidence beside it."""

    format: Literal[1]
    submission_id: Hex32
    manifest_sha256: Hex32
    launch_round: RevealedRound
    exam_round: RevealedRound | None
    """None if the run failed before its exam was drawn."""
    result: ExportedResult | None
    """None if the run failed."""
    publication: Publication | None = Field(default=None, exclude_if=lambda each: each is None)
    """Only in an export from the API, which is signed."""
