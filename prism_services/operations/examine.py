"""Examines one model on one pack, with the examiner, jail and grader of a real run.

If a Hugging Face model's tokenizer puts BOS before a text, every request starts with that token, as
in lm-evaluation-harness. A model whose files lack any of its weights is refused. `--items` also
asks for the log-probability of each LAMBADA answer, which a competition's exam never shows.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from eval_packs import Grades, Key, Pack, draw_exam, grade
from harness.protocol.exam import Positions, Responses
from harness.protocol.layout import RunFolder
from harness.protocol.order import Order, Pretrained
from prism_core.errors import PrismError
from prism_core.review import Finding
from prism_core.rounds import throwaway_round
from prism_resources import hub
from prism_resources.compute.backends import Backends
from prism_resources.deployment import Deployment
from prism_resources.files import link_or_copy
from prism_services.foundations.battery import hand_battery
from prism_services.foundations.rules import anchors_in_use
from prism_services.grading.measurements import causality_findings
from prism_services.runs.checkpoints import staged_checkpoint
from prism_services.runs.driver import Progress, attended_pod
from prism_services.runs.orders import heldout_texts, make_order, staged_inputs
from prism_services.runs.results import Harvest

NEED_TRAINING = ("g6", "g8")
PRETRAINED_EXAM_S = 24 * 3600
"""The recipe's limit is for the recipe's models. Another may be far larger, and on a CPU."""


@dataclass(frozen=True)
class Examined:
    grades: Grades
    positions: Positions
    findings: list[Finding]


def examine(
    deployment: Deployment,
    backends: Backends,
    model: str,
    pack: Pack,
    *,
    groups: list[str] | None = None,
    reference_logprobs: bool = False,
    progress: Progress = lambda _: None,
) -> Examined:
    """`model` is `hf:<name or folder>`, or the id of a submission that has been trained."""
    progress(f"fetching {model}")
    is_pretrained = model.startswith("hf:")
    if groups is None:
        groups = [g for g in pack.groups if not (is_pretrained and g in NEED_TRAINING)]
    with deployment.store.read() as tx:
        anchors = anchors_in_use(deployment.settings, tx)
    battery = hand_battery(
        deployment.settings, pack, anchors, groups, reference_logprobs=reference_logprobs
    )
    if is_pretrained:
        staged = staged_pretrained(deployment, model.removeprefix("hf:"))
    else:
        staged = staged_checkpoint(deployment, model, may_use_cpu=True)
    with staged as (inputs, harvest):
        heldout = heldout_texts(Order.read(inputs.order)) if {*groups} - {"g2"} else []
        exam, key = draw_exam(pack, seed=bytes(32), battery=battery, heldout=heldout)
        with attended_pod(deployment.settings, backends.local("evals"), inputs, progress) as pod:
            responses = pod.run_exam(exam)
    if harvest is not None:
        key, responses = _with_recorded_curve(key, responses, harvest)
    grades = grade(key, responses, harvest.training if harvest else None)
    return Examined(grades, responses.positions, [*causality_findings(responses)])


def _with_recorded_curve(key: Key, responses: Responses, run: Harvest) -> tuple[Key, Responses]:
    """Snapshots are not kept, so the learning curve is the one that the run itself measured."""
    curve = run.responses.answers.get(run.key.trials.get("g6", ""))
    if curve is None or "g6" not in key.trials:
        return key, responses
    answers = {**responses.answers, key.trials["g6"]: curve}
    return (
        key.model_copy(update={"curve_bytes": run.key.curve_bytes}),
        responses.model_copy(update={"answers": answers}),
    )


@contextmanager
def staged_pretrained(
    deployment: Deployment, name: str
) -> Iterator[tuple[RunFolder, Harvest | None]]:
    source = hub.download(name)
    files = [path for pattern in hub.MODEL_FILES for path in source.glob(pattern)]
    if not any(path.suffix == ".safetensors" for path in files):
        raise PrismError(f"{name} has no safetensors weights, and pickled ones are never loaded")
    order = make_order(deployment, Pretrained(name=name), throwaway_round(), name)
    timeouts = order.timeouts.model_copy(update={"exam_s": PRETRAINED_EXAM_S, "build_s": 900})
    with staged_inputs(deployment, order.model_copy(update={"timeouts": timeouts}), None) as inputs:
        inputs.tree.mkdir()
        inputs.tree.chmod(0o755)
        for path in files:
            link_or_copy(path, inputs.tree / path.name)
        yield inputs, None
