"""Results from a pod, whose owner can write what they like, on through grading to a score."""

import contextlib
import functools
import json
import struct
from types import SimpleNamespace

import pyarrow as pa
from pydantic import ValidationError

from eval_packs import grade
from eval_packs.grading.marking import inference_traces
from eval_packs.grading.run_metrics import Measurements
from harness.protocol.exam import Exam
from harness.protocol.layout import CHECKPOINT_INDEX
from harness.protocol.report import Status
from prism_core.lifecycle import Status as Stage
from prism_core.offline_review import OfflineReviewer
from prism_core.outcome import SCORE_MAX
from prism_core.review import ReviewInput
from prism_core.scoring.anchors import builtin_anchor_sets
from prism_core.scoring.final import Rule
from prism_resources import evidence
from prism_resources.checkpoints import BadArtifact, ParkedCheckpoint, pull_files
from prism_resources.home import RunFiles
from prism_resources.store import Store
from prism_resources.store.exports import RUN_FIGURES
from prism_services.audit.verdict import checkpoint_report
from prism_services.grading.measurements import basis_of, measurements, score_under
from prism_services.runs.results import EXAM, RESPONSES, TRAINING, Harvest
from prism_services.runs.steps import settle_failure
from prism_services.scoring.score import stored_composite
from tests.fuzz.harness import Refused, Target, check_storable
from tests.fuzz.mutations import changed_json, changed_tree, sometimes_damaged
from tests.fuzz.stored_run import documents
from tests.support.checkpoints import stored, write_checkpoint
from tests.support.pods import Pods
from tests.support.rows import add_row

MAX_ERROR_CHARS = 10_000
STATUS = {"format": 1, "state": "failed", "detail": "step 3", "heartbeat_ms": 1}
STATUS["log"] = {"total": 2, "lines": ["a", "b"]}
FAILURES = [
    {"stage": "build", "reason": "cap_exceeded", "message": "too large", "n_params": 9},
    *(
        {"stage": each, "reason": "crashed", "message": "no"}
        for each in ("train", "battery", "jail")
    ),
]
SHARD = "checkpoint.shard00.safetensors"
HEADER = {
    "a": {"dtype": "F32", "shape": [2, 2], "data_offsets": [0, 16]},
    "b": {"dtype": "I64", "shape": [1], "data_offsets": [16, 24]},
}


class _RollBack(Exception):
    pass


def status_target():
    stores = []

    def make(rng):
        return changed_json(rng, {**STATUS, "failure": rng.choice(FAILURES)})

    def read(data, folder):
        status = Status.model_validate_json(data)
        stores[:] = stores or [Store.sqlite(folder.with_name("store"))]
        with contextlib.suppress(_RollBack), stores[0].write() as tx:
            id = add_row(tx, status=Stage.RUNNING, retry_count=9)
            tx.submissions.wait(id, status.detail)
            tx.logs.append(id, status.log.lines if status.log else [])
            if status.failure:
                settle_failure(tx, tx.submissions.get(id), status.failure, folder)
                assert len(tx.submissions.get(id).error_detail) < MAX_ERROR_CHARS, "endless error"
            check_storable([event.detail for event in tx.submissions.events(id)])
            raise _RollBack

    return Target(make, _refusing_briefly(read), Refused, 40)


def _refusing_briefly(read):
    def attempt(case, folder):
        try:
            read(case, folder)
        except ValidationError as error:
            if error.title not in ("Status", "TrainingReport", "Responses"):
                raise
            raise Refused(error.title) from None

    return attempt


@functools.cache
def _honest_files():
    return {name: json.dumps(document).encode() for name, document in documents().items()}


def harvest_target(name):
    def make(rng):
        return changed_json(rng, documents()[name])

    def read(data, folder):
        files = _honest_files() | {name: data}
        (frozen := folder / "evidence").mkdir()
        for file, content in files.items():
            (frozen / file).write_bytes(content)
        harvest = Harvest.read(frozen)
        grade_and_score(harvest)
        evidence.freeze(frozen)
        run_files = RunFiles(checkpoint=folder, exam=folder, traces=folder, evidence=frozen)
        run_files.evidence_of(1).mkdir()
        (run_files.evidence_of(1) / RESPONSES).write_bytes(_honest_files()[RESPONSES])
        home = SimpleNamespace(run_files=lambda run: run_files)
        check_storable(checkpoint_report(home, SimpleNamespace(id=1), None).model_dump())

    return Target(make, _refusing_briefly(read), Refused, 30)


@functools.cache
def _exam():
    return Exam.model_validate(documents()[EXAM])


def grade_and_score(harvest):
    grades = grade(harvest.key, harvest.responses, harvest.training)
    metrics = measurements(harvest, grades).to_json()
    Measurements.model_validate(json.loads(json.dumps(metrics)))  # as the store reads them back
    check_storable([metrics, basis_of(harvest, grades).digest])
    check_storable([item.model_dump() for item in grades.items])
    traces = inference_traces(_exam(), harvest.key, harvest.responses)
    json.dumps(traces, allow_nan=False, ensure_ascii=False).encode()
    pa.array([metrics[name] for name in RUN_FIGURES], pa.float64())  # as the lake holds them

    case = ReviewInput(submission_id="id", delta=None, patch=b"", neighbours=[], metrics=metrics)
    verdict = OfflineReviewer(min_plausible_bpb=1).review(case)
    check_storable(verdict.model_dump())
    clean = verdict.model_copy(update={"verdict": "clean"})
    metrics["cheatguard"]["findings"] = []  # or the rules below would seldom be reached
    for rule in (Rule("benchmarks"), Rule("shadow"), Rule("composite", builtin_anchor_sets()[3])):
        scored = score_under(rule, "id", metrics, clean, require_private=False)
        assert 0 <= scored.outcome.value <= SCORE_MAX
        check_storable(stored_composite(scored))


def make_checkpoint(rng):
    """A shard, and what is done to the index once that has the shard's true hash."""
    if rng.random() < 0.5:
        return _shard(json.dumps(HEADER).encode()), lambda index: changed_json(rng, index)
    header = json.dumps(changed_tree(rng, HEADER)).encode()
    return sometimes_damaged(rng, _shard(header)), lambda index: json.dumps(index).encode()


def _shard(header):
    return struct.pack("<Q", len(header)) + header + bytes(24)


def read_checkpoint(case, folder):
    shard, change = case
    source = write_checkpoint(folder / "pod/checkpoint", [6])
    (source / SHARD).write_bytes(shard)
    index = json.loads((source / CHECKPOINT_INDEX).read_bytes())
    index["shards"] = [stored(source / SHARD).model_dump()]
    (source / CHECKPOINT_INDEX).write_bytes(change(index))
    pods = Pods(folder / "pod")
    pods.rent("pod")
    berth = ParkedCheckpoint("id", folder / "parked/run-1", folder / "papers", None)
    try:
        with berth.receive("ssh_harvest", max_params=100) as staging:
            pull_files(pods, "pod", staging)
    except BadArtifact:
        assert not any(berth.checkpoint.parent.iterdir()), "a refusal left files"
        raise
    check_storable(berth.verify().model_dump())


TARGETS = {
    "status": status_target(),
    "training-report": harvest_target(TRAINING),
    "responses": harvest_target(RESPONSES),
    "checkpoint": Target(make_checkpoint, read_checkpoint, BadArtifact, 60),
}
