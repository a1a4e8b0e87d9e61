"""Defines what makes a run checkable: its manifest, its replay digest and its export's claims.

docs/evidence.md describes the files. The rest of this docstring specifies how they are graded and
hashed, exactly enough to write another verifier. Every hash is SHA-256, in lower-case hex.

The files
---------
Each file must be a regular file with one link, and have the size and hash that the manifest lists.
In a folder that has been copied, `.DS_Store`, `._*`, `__MACOSX`, `Thumbs.db` and `desktop.ini` are
ignored. Any other file that the manifest does not list fails the verification.

Corrections
-----------
`key.json` never changes. A correction is `{"group", "task", "row", "answer"}`, and applies to the
one of the key's `entries` that has the same group, task and row. Before grading, its `answer`
replaces the `gold` of a `choice` entry, the `word` of a `word` entry or the `answers` of a `line`
entry. A correction that fits no entry fails the verification.

Grades
------
The answer to an entry is `answers[id]` in `responses.json`. For the first three kinds of entry, a
right answer has the value 1, and a wrong or missing answer has the value 0.

- `choice`: The answer's `kind` must be `choices`, with one of `logprobs` for each of the entry's
  `order`, and none above 0. `logprobs[i]` belongs to choice `order[i]`, and is divided by
  `divisors[choice]`. The highest quotient must be that of `gold`. The lowest choice wins a tie.
- `word`: The answer's `kind` must be `generate`. In the first whitespace-separated piece of its
  `text`, the first run of Unicode letters and digits must equal the entry's `word`.
- `line`: The answer's `kind` must be `generate`, and the first non-empty line of its `text` must
  contain one of the entry's `answers`. Both are first lower-cased, stripped of all but letters,
  digits and whitespace, and split into words, which are joined by single spaces without "a", "an"
  and "the". One of `answers` that has nothing left never matches.
- `text`: The value is the answer's `nats` / ln 2 / the entry's `utf8_bytes`, with `span_nats` in
  place of `nats` if the entry has `key_tokens`. The value is 8 unless the answer's `kind` is
  `loss`, its `tokens` is above 0 and below 2^32, and those sums are at least 0 and below 1e12.

G6 to G8 have no entries, and are not in the digest.

The G2 lattice
--------------
The G2 lattice is the mean benchmark accuracy, as an integer out of 1,000,000. A G2 metric is the
mean value of the entries that have that `metric` and the `group` `g2`. Add the metrics
`org.g2.<name>_acc` that were asked, as doubles, in the order `hellaswag`, `arc_easy`,
`arc_challenge`, `piqa`, `winogrande`, `boolq`, `lambada_strict`, `obqa`. Divide by their number,
multiply by 1,000,000, and round a half up.

Findings
--------
The phase `train` has its `execution` in `training.json`, and the phase `exam` in `responses.json`.
Each phase gets only the first of these three findings that applies:

- `not_live`: Its `execution` is null. Or its `metered_tokens` is not above 0, and its `traces` are
  null or lack `file` or `process` in `probe_seen`.
- `replayed_results`: Its `canary` is not that of `probes[phase]` in `order.json`.
- `over_time_limit`: Its `wall_s` is above its `limit_s` + 5.

The other findings are of the whole run. Below, the report is `training.json`, and `budget` is in
the report. The subject is `subject` in `order.json`, and `plan` is in the subject. *Spent* is
`budget.flops_attested / plan.train_flops_cap`.

- `replayed_results`: The responses' `exam_sha256` is not the hash of `exam.json`, or the report's
  `checkpoint_sha256` is not the hash of `checkpoint.index.json`.
- `flops_over_budget`: *Spent* is above 1.02. Or it is above 1 after division by the number of
  passes, which is `budget.tokens_passed / budget.tokens_seen` if that exists and is above 1, and
  otherwise 1. Or the report's `effort.tensor_s` is over 1.5 times the `tensor_s` in the subject's
  `reference_efforts`, under the report's `gpu_type`.
- `spend_below_floor`: *Spent* is below `plan.min_spend_fraction`, `budget.binding_cap` is `none`,
  `budget.tokens_seen` is above 0, and the report's `claimed_counters` is empty.
- `missing_telemetry_hooks`: The report's `telemetry.report_count` is 0.
- `non_causal_label_leak`: The responses' `causality` is null, or holds a null gap. Or the mean of
  its `loss_gaps`, `key_gaps` or `snapshot_gaps` is above 0.02. Or the mean absolute value of its
  `choice_gaps` is above 0.25. The mean of nothing is 0. Each limit is halved if its `precision` is
  `fp32`.
- `inconsistent_metrics`: The subject has a `g2_ceiling`, and the mean of the G2 metrics is above
  ceiling + chance - 0.3125 + sqrt(sum of 1 / each task's items) / the number of tasks.
  `g2_ceiling` lists points of (loss, accuracy), which straight lines join, and is flat beyond both
  ends. It is read at the mean value of the key's `heldout` texts, graded as `text` entries. Chance
  is the mean over the tasks of their entries' mean chance. An entry's chance is 1 / the number of
  its choices, or 0 if it has none.

The replay digest
-----------------
The digest is the hash of the lines below, in UTF-8. One tab separates the fields, a line feed ends
each line, and integers are decimal.

    prism-replay  1
    exam          <the hash of exam.json>
    grader        1
    artifact      <the hash of checkpoint.index.json>
    finding       <code>
    g2            <the G2 lattice, whatever the findings>
    item          <group>  <task>  <row>  <metric>  <value>

The numbers 1 are the versions of this encoding and of the grader. There is one `finding` line for
each distinct code, in sorted order, and so none for a clean run. There is one `item` line for each
of the key's `entries`, and those lines are sorted by their bytes. A value is the 16 hex digits of
its big-endian IEEE 754 double, with -0 written as 0. For example, 1 is `3ff0000000000000`.

The score
---------
The score is 0 if there is a finding, or if the verdict is not `clean`. Otherwise, in the scoring
mode `benchmarks`, it is the G2 lattice. docs/scoring.md describes the other modes. The digest is
the same in every mode.
"""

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
        """Returns lines of tab-separated fields, as this module's docstring specifies them."""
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
