"""Grading frozen evidence again, and holding it against what was claimed. It needs no store."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from eval_packs import GRADER_VERSION, Grades, Key, grade
from harness.protocol.exam import Exam, Responses
from harness.protocol.layout import CHECKPOINT_INDEX
from harness.protocol.order import Order, Submitted
from harness.protocol.report import CheckpointIndex, TrainingReport
from prism_core.evidence import Basis, ItemGrade, Result
from prism_core.rounds import Round
from prism_core.scoring.lattices import g2_lattice
from prism_resources.evidence import BadEvidence
from prism_services import run_files as names
from prism_services.findings import Harvest, findings
from prism_services.orders import derive_probe

DOCUMENTS: dict[str, type[BaseModel]] = {
    names.ORDER: Order,
    CHECKPOINT_INDEX: CheckpointIndex,
    names.EXAM: Exam,
    names.KEY: Key,
    names.TRAINING: TrainingReport,
    names.RESPONSES: Responses,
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


def basis_of(harvest: Harvest, grades: Grades) -> Basis:
    return Basis(
        exam_sha256=harvest.exam_sha256,
        grader_version=GRADER_VERSION,
        checkpoint_sha256=harvest.checkpoint_sha256,
        finding_codes=[finding.code for finding in findings(harvest)],
        g2_lattice=g2_lattice({name: metric.value for name, metric in grades.metrics.items()}),
        items=[
            ItemGrade(item.group, item.task, item.row, item.metric, item.value)
            for item in grades.items
        ],
    )


def replay(folder: Path) -> tuple[Harvest, Basis]:
    """The folder may be a stranger's, so a file that cannot be graded is named, not trusted."""
    for name, document in DOCUMENTS.items():
        try:
            document.model_validate_json((folder / name).read_bytes())
        except ValidationError:
            raise BadEvidence(f"{folder / name} is not in its format") from None
    harvest = Harvest.read(folder)
    if not isinstance(harvest.order.subject, Submitted):
        raise BadEvidence(f"{folder / names.ORDER} is not the order of a submission")
    try:
        return harvest, basis_of(harvest, grade(harvest.key, harvest.responses, harvest.training))
    except (ArithmeticError, LookupError, ValueError):
        message = f"{names.KEY} or {names.ORDER} in {folder} holds terms that no run is given"
        raise BadEvidence(message) from None


def check_probes(folder: Path, order: Order, round: Round, submission_id: str) -> None:
    for phase, probe in order.probes.items():
        if probe != derive_probe(round, submission_id, phase):
            raise BadEvidence(
                f"{folder / names.ORDER} has other probes than the seed of round {round.number} "
                f"derives for submission {submission_id}"
            )


def check_result(folder: Path, basis: Basis, claimed: Result, *, source: str) -> None:
    if claimed.grader_version != basis.grader_version:
        raise BadEvidence(
            f"{source} names grader version {claimed.grader_version}, "
            f"and this PRISM has version {basis.grader_version}"
        )
    for what, found, claim in (
        ("digest", basis.digest, claimed.replay_digest),
        ("score", basis.score(claimed.verdict), claimed.score),
    ):
        if found != claim:
            raise BadEvidence(
                f"{names.RESPONSES} and {names.TRAINING} in {folder} replay to the {what} {found}, "
                f"but {source} has {claim}"
            )
