"""Grades frozen evidence again, and compares the result with the claim. It needs no store."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from eval_packs import Key, grade
from eval_packs.grading.corrections import apply_corrections
from harness.protocol.exam import Exam, Responses
from harness.protocol.layout import CHECKPOINT_INDEX
from harness.protocol.message import Message
from harness.protocol.order import Order, Submitted
from harness.protocol.report import CheckpointIndex, TrainingReport
from prism_core.errors import PrismError
from prism_core.evidence import Correction, ExportedResult, ReplayBasis
from prism_core.outcome import value_of
from prism_core.rounds import Round
from prism_core.scoring.anchors import AnchorSet
from prism_core.scoring.final import Rule
from prism_core.submission import Json
from prism_resources.evidence import BadEvidence
from prism_services.grading.measurements import basis_of, measurements, score_under
from prism_services.runs import results
from prism_services.runs.probes import derive_probe
from prism_services.runs.results import Harvest

DOCUMENTS: dict[str, type[Message] | type[Key]] = {
    results.ORDER: Order,
    CHECKPOINT_INDEX: CheckpointIndex,
    results.EXAM: Exam,
    results.KEY: Key,
    results.TRAINING: TrainingReport,
    results.RESPONSES: Responses,
}


@dataclass(frozen=True, kw_only=True)
class Verification:
    """What held. Anything that does not hold raises BadEvidence instead."""

    submission_id: str | None = None
    manifest_sha256: str
    replay_digest: str | None = None
    """None if the evidence was re-hashed only."""
    score: int | None = None
    summary: str


@dataclass(frozen=True)
class Replay:
    harvest: Harvest
    """As it was frozen: its key holds no correction."""
    basis: ReplayBasis
    metrics: Json


def read_harvest(folder: Path) -> Harvest:
    """Reads a folder that may be a stranger's. Raises BadEvidence, naming a malformed file."""
    for name, document in DOCUMENTS.items():
        try:
            if issubclass(document, Message):
                document.read(folder / name)  # which holds a pod's document to its limit
            else:
                document.model_validate_json((folder / name).read_bytes())
        except ValidationError:
            raise BadEvidence(f"{folder / name} is not in its format") from None
    harvest = Harvest.read(folder)
    if not isinstance(harvest.order.subject, Submitted):
        raise BadEvidence(f"{folder / results.ORDER} is not the order of a submission")
    return harvest


def replay(folder: Path, corrections: Iterable[Correction] = (), *, source: str = "") -> Replay:
    """Grades a folder under these corrections. `source` names where they come from, for errors."""
    harvest = read_harvest(folder)
    try:
        key = apply_corrections(harvest.key, corrections)
    except (LookupError, ValueError):
        raise BadEvidence(f"a correction in {source} fits no entry of {results.KEY}") from None
    try:
        grades = grade(key, harvest.responses, harvest.training)
        return Replay(harvest, basis_of(harvest, grades), measurements(harvest, grades).to_json())
    except (ArithmeticError, LookupError, ValueError):
        message = f"{results.KEY} or {results.ORDER} in {folder} holds terms that no run is given"
        raise BadEvidence(message) from None


def check_probes(folder: Path, order: Order, round: Round, submission_id: str) -> None:
    for phase, probe in order.probes.items():
        if probe != derive_probe(round, submission_id, phase):
            raise BadEvidence(
                f"{folder / results.ORDER} has other probes than the seed of round {round.number} "
                f"derives for submission {submission_id}"
            )


def check_result(
    folder: Path, replayed: Replay, submission_id: str, claimed: ExportedResult, *, source: str
) -> None:
    def expect(what: str, found: object, claim: object) -> None:
        if found != claim:
            raise BadEvidence(
                f"{results.RESPONSES} and {results.TRAINING} in {folder} replay to the {what} "
                f"{found}, but {source} has {claim}"
            )

    rule = _claimed_rule(claimed, source)
    for what, ours, theirs in (
        ("grader", replayed.basis.grader_version, claimed.grader_version),
        (f"`{rule.mode}` scoring", rule.version, claimed.scoring_version),
    ):
        if ours != theirs:
            raise BadEvidence(
                f"{source} names {what} version {theirs}, and this PRISM has version {ours}"
            )
    expect("digest", replayed.basis.digest, claimed.replay_digest)
    if claimed.score is not None:
        expect("score", earned(submission_id, replayed.metrics, claimed, source), claimed.score)


def earned(submission_id: str, metrics: Json, claimed: ExportedResult, source: str) -> int | None:
    """Returns the score that the metrics earn, under the verdict and rule that a result names."""
    rule = _claimed_rule(claimed, source)
    scored = score_under(
        rule,
        submission_id,
        metrics,
        claimed.verdict,
        require_private=False,
        sealed_loss=claimed.sealed_loss,
    )
    return value_of(scored.outcome)


def _claimed_rule(claimed: ExportedResult, source: str) -> Rule:
    try:
        text = claimed.anchor_set
        return Rule(claimed.scoring_mode, None if text is None else AnchorSet.parse(text.encode()))
    except PrismError as error:
        raise BadEvidence(f"{source} names no usable rule: {error}") from None
