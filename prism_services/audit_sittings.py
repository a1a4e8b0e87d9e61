"""An audit's work on the operator's compute: what each pod is given, and what comes back."""

import shutil
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from harness.protocol.exam import Choices, Exam, Generate, Loss, Responses
from harness.protocol.order import Order, Phase, Submitted
from harness.protocol.report import TrainingReport
from prism_core.errors import OperatorFault
from prism_core.submission import Run
from prism_resources import evidence
from prism_resources.files import atomic_path
from prism_resources.platform import Platform
from prism_resources.store.audits import Audit
from prism_services import audit_files as files
from prism_services.examine import staged_checkpoint
from prism_services.orders import disk_needed, staged_inputs
from prism_services.run_files import EXAM, RESPONSES, TRAINING, run_files


class Step(NamedTuple):
    model: str
    """Each has a pod of its own."""
    phase: Phase
    result: str
    """The name under which its result is kept."""


CHECKPOINT = Step("checkpoint", "exam", files.CHECKPOINT_RESPONSES)
UNTRAINED = Step("untrained", "exam", files.UNTRAINED_RESPONSES)
RETRAINING = Step("retrained", "train", files.RETRAINED_TRAINING)
RETRAINED = Step("retrained", "exam", files.RETRAINED_RESPONSES)


def steps_of(audit: Audit) -> list[Step]:
    """They run one after another, so that none slows another's timings or takes its memory."""
    return [CHECKPOINT, UNTRAINED, *([RETRAINING, RETRAINED] if audit.retrain else [])]


def start(platform: Platform, audit: Audit, run: Run, step: Step) -> None:
    compute, pod_id = platform.audit_compute, audit.pod_id(step.model)
    frozen = run_files(platform, run).evidence
    evidence.check(frozen)
    if step is RETRAINING:
        order = Order.model_validate_json(run.order)
        assert isinstance(order.subject, Submitted)
        subject = order.subject.model_copy(update={"snapshots": False})
        with platform.store.read() as tx:
            bundle = tx.submissions.bundle(run.submission_id)
        here = {"gpus": platform.settings.gpus_needed, "free_disk_bytes": disk_needed(subject)}
        order = order.model_copy(update={"subject": subject, **here})
        with staged_inputs(platform, order, bundle) as inputs:
            compute.provide(pod_id, inputs.root)
    elif step is RETRAINED:
        exam = files.collected(platform, audit) / EXAM
        _only(frozen, Choices, Generate, Loss).write(exam)
        compute.put_exam(pod_id, exam)
        exam.unlink()
    else:
        trained = step is CHECKPOINT
        with staged_checkpoint(platform, run.submission_id, weights=trained) as (inputs, _):
            if trained:
                shutil.copyfile(frozen / EXAM, inputs.exam)
            else:
                questions = _only(frozen, Choices, Generate)
                questions.model_copy(update={"untrained": True}).write(inputs.exam)
            compute.provide(pod_id, inputs.root)
    compute.start(pod_id, step.phase)


def collect(platform: Platform, audit: Audit, step: Step) -> None:
    pod_id = audit.pod_id(step.model)
    name = TRAINING if step.phase == "train" else RESPONSES
    with atomic_path(files.collected(platform, audit) / step.result) as partial:
        platform.audit_compute.fetch(pod_id, f"results/{name}", partial)
        try:
            (TrainingReport if step.phase == "train" else Responses).read(partial)
        except (FileNotFoundError, ValidationError):
            raise OperatorFault(f"pod {pod_id} reports success, but has no usable {name}") from None


def _only(frozen: Path, *kinds: type) -> Exam:
    exam = Exam.read(frozen / EXAM)
    requests = [request for request in exam.requests if isinstance(request, kinds)]
    return exam.model_copy(update={"requests": requests})
