"""Measures how far the training seed alone moves a score, by training one recipe several times."""

from eval_packs import Grades, Key, draw_exam, grade
from eval_packs.pack.files import MAX_ROWS
from harness.protocol.exam import Exam, Responses
from harness.protocol.order import Order
from harness.protocol.report import TrainingReport
from prism_core.emission.variance import MIN_REPLICATES, SeedVariance, seed_variance
from prism_core.errors import PrismError
from prism_core.intake import Bundle
from prism_core.rounds import throwaway_round
from prism_core.scoring.lattices import g2_lattice
from prism_resources.compute.backends import Backends
from prism_resources.deployment import Deployment
from prism_resources.store import Store
from prism_services.foundations.battery import run_battery
from prism_services.foundations.packs import current_pack
from prism_services.foundations.rules import anchors_in_use
from prism_services.grading.measurements import causality_findings
from prism_services.runs.driver import Progress, attended_pod
from prism_services.runs.orders import heldout_texts, make_order, staged_inputs, training_subject


def submitted_bundle(store: Store, submission_id: str) -> Bundle:
    with store.read() as tx:
        if tx.submissions.find(submission_id) is None:
            raise PrismError(f"there is no submission {submission_id!r}")
        return tx.submissions.bundle(submission_id)


def replicate(
    deployment: Deployment,
    backends: Backends,
    bundle: Bundle,
    *,
    seeds: int,
    progress: Progress = lambda _: None,
) -> SeedVariance:
    """Trains a patch under several seeds, and stores their spread only if every run ends well."""
    if seeds < MIN_REPLICATES:
        raise PrismError(f"a variance takes at least {MIN_REPLICATES} seeds")
    progress("drawing the exam")
    orders = _orders(deployment, bundle, seeds)
    exam, key = _exam(deployment, orders[0])
    here, graded = backends.local("evals"), []
    for number, order in enumerate(orders, start=1):
        name = f"run {number} of {seeds}"
        try:
            with (
                staged_inputs(deployment, order, bundle) as inputs,
                attended_pod(deployment.settings, here, inputs, _prefixed(name, progress)) as pod,
            ):
                training, responses = pod.train(), pod.run_exam(exam)
            graded.append(_grade_whole(key, responses, training))
        except PrismError as error:
            raise PrismError(f"{name} failed, so nothing was stored: {error}") from error
    runs = [each.model_dump(include={"metrics"})["metrics"] for each in graded]
    try:
        variance = seed_variance(runs, [g2_lattice(run) for run in runs])
    except ValueError as error:
        raise PrismError(f"nothing was stored: {error}") from error
    with deployment.store.write() as tx:
        tx.anchors.add_variance(deployment.recipe.competition_id, variance)
    return variance


def _orders(deployment: Deployment, bundle: Bundle, count: int) -> list[Order]:
    """Returns orders that differ in the seed, which sets the first weights and the batch order."""
    subject = training_subject(deployment, bundle)
    plans = (subject.plan.model_copy(update={"seed": subject.plan.seed + n}) for n in range(count))
    subjects = (subject.model_copy(update={"plan": plan, "snapshots": False}) for plan in plans)
    return [make_order(deployment, s, throwaway_round(), bundle.submission_id) for s in subjects]


def _exam(deployment: Deployment, order: Order) -> tuple[Exam, Key]:
    """Draws all of G1, which decides the crown, and G2 as a scored run is asked it."""
    pack = current_pack(deployment)
    with deployment.store.read() as tx:
        battery = run_battery(deployment.settings, pack, anchors_in_use(deployment.settings, tx))
    asked = {"groups": ("g1", "g2"), "g1_documents": MAX_ROWS, "mirrors": False, "budget_s": None}
    return draw_exam(
        pack, seed=bytes(32), battery=battery.model_copy(update=asked), heldout=heldout_texts(order)
    )


def _grade_whole(key: Key, responses: Responses, training: TrainingReport) -> Grades:
    """Raises PrismError unless the model is causal and answered every request."""
    if finding := next(causality_findings(responses), None):
        raise PrismError(finding.message)
    grades = grade(key, responses, training)
    if grades.unanswered:
        raise PrismError(f"it left {grades.unanswered} requests unanswered")
    return grades


def _prefixed(name: str, progress: Progress) -> Progress:
    return lambda text: progress(f"{name}: {text}")
