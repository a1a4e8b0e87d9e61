"""Measures how far the training seed alone moves a score, by training one recipe several times."""

from eval_packs import Grades, Key, draw_exam, grade
from eval_packs.pack.files import MAX_ROWS
from harness.protocol.exam import Exam
from harness.protocol.order import Order
from prism_core.emission.variance import MIN_REPLICATES, SeedVariance, seed_variance
from prism_core.errors import PrismError
from prism_core.intake import Bundle
from prism_core.rounds import throwaway_round
from prism_core.scoring.lattices import g2_lattice
from prism_resources.platform import Platform
from prism_services.foundations.battery import run_battery
from prism_services.foundations.packs import current_pack
from prism_services.foundations.rules import anchors_in_use
from prism_services.grading.findings import causality_findings
from prism_services.runs.driver import Progress, own_pod
from prism_services.runs.orders import heldout_texts, make_order, staged_inputs, training_subject


def submitted_bundle(platform: Platform, submission_id: str) -> Bundle:
    with platform.store.read() as tx:
        if tx.submissions.find(submission_id) is None:
            raise PrismError(f"there is no submission {submission_id!r}")
        return tx.submissions.bundle(submission_id)


def replicate(
    platform: Platform, bundle: Bundle, *, seeds: int, progress: Progress = lambda _: None
) -> SeedVariance:
    """Takes no slot and makes no score. Nothing is stored unless every run ends well."""
    if seeds < MIN_REPLICATES:
        raise PrismError(f"a variance takes at least {MIN_REPLICATES} seeds")
    progress("drawing the exam")
    orders = _orders(platform, bundle, seeds)
    exam, key = _exam(platform, orders[0])
    graded = []
    for number, order in enumerate(orders, start=1):
        name = f"run {number} of {seeds}"
        try:
            graded.append(_run(platform, bundle, order, exam, key, _prefixed(name, progress)))
        except PrismError as error:
            raise PrismError(f"{name} failed, so nothing was stored: {error}") from error
    runs = [each.model_dump(include={"metrics"})["metrics"] for each in graded]
    try:
        variance = seed_variance(runs, [g2_lattice(run) for run in runs])
    except ValueError as error:
        raise PrismError(f"nothing was stored: {error}") from error
    with platform.store.write() as tx:
        tx.anchors.add_variance(platform.recipe.competition_id, variance)
    return variance


def _orders(platform: Platform, bundle: Bundle, count: int) -> list[Order]:
    """They differ in the seed, which sets the first weights and the order of the batches."""
    subject = training_subject(platform, bundle)
    plans = (subject.plan.model_copy(update={"seed": subject.plan.seed + n}) for n in range(count))
    subjects = (subject.model_copy(update={"plan": plan, "snapshots": False}) for plan in plans)
    return [make_order(platform, s, throwaway_round(), bundle.submission_id) for s in subjects]


def _exam(platform: Platform, order: Order) -> tuple[Exam, Key]:
    """All of G1, which decides the crown, and G2 as a scored run is asked it."""
    pack = current_pack(platform)
    with platform.store.read() as tx:
        battery = run_battery(platform.settings, pack, anchors_in_use(platform.settings, tx))
    asked = {"groups": ("g1", "g2"), "g1_documents": MAX_ROWS, "mirrors": False, "budget_s": None}
    return draw_exam(
        pack, seed=bytes(32), battery=battery.model_copy(update=asked), heldout=heldout_texts(order)
    )


def _run(
    platform: Platform, bundle: Bundle, order: Order, exam: Exam, key: Key, progress: Progress
) -> Grades:
    with (
        staged_inputs(platform, order, bundle) as inputs,
        own_pod(platform, inputs, progress) as pod,
    ):
        training = pod.train()
        responses = pod.sit(exam)
    if finding := next(causality_findings(responses), None):
        raise PrismError(finding.message)
    grades = grade(key, responses, training)
    if grades.unanswered:
        raise PrismError(f"it left {grades.unanswered} requests unanswered")
    return grades


def _prefixed(name: str, progress: Progress) -> Progress:
    return lambda text: progress(f"{name}: {text}")
