"""Measures each verified model's loss on the sealed text, which decides the order of pay.

The kept checkpoint takes the text in an exam of its own, on the audit compute. Nothing else is
asked in those jails and nothing that they print is kept, so a model has no way to pass the text on
but the one total that is shown. A retirement is the same exam on the successor, for every verified
entry. The successor comes into use, and all losses change together, once the last has taken it.
"""

from eval_packs.grading.metrics import UNANSWERED_BITS_PER_BYTE, bits_per_byte, usable_loss
from harness.protocol.exam import Exam, Loss, Responses
from prism_core.outcome import value_of
from prism_core.scoring.ceiling import ceiling_findings
from prism_resources.checkpoints import BadArtifact, CheckpointPruned
from prism_resources.compute import Compute
from prism_resources.deployment import Deployment
from prism_resources.settings import Settings
from prism_resources.store import Transaction
from prism_resources.store.sealed import SealedExam, SealedText
from prism_services.audit import jobs
from prism_services.audit.queue import next_unexamined, show_waits, unexamined
from prism_services.audit.sealed_text import documents_of, draw_successor, text_in_use
from prism_services.audit.verdict import overrule
from prism_services.grading.measurements import causality_findings
from prism_services.runs.checkpoints import staged_checkpoint
from prism_services.runs.driver import Pod, Progress
from prism_services.scoring.score import score_again

LOST_AFTER_FAULTS = 10
"""A checkpoint that is missing after two hours of attempts is lost: its score is a claim again."""


def due_sealed_exam(deployment: Deployment, audit_compute: Compute) -> tuple[str, str] | None:
    """Returns the submission whose sealed exam can take a step now, and a name for that step."""
    with deployment.store.read() as tx:
        if (exam := tx.sealed.unfinished()) is None:
            is_free = jobs.audit_compute_is_free(deployment.settings, tx)
            if not is_free or (owed := next_unexamined(deployment.settings, tx)) is None:
                return None
            id = owed.submission_id
            return id, f"{id}/{len(tx.sealed.exams(submission_id=id))}"
    pod = Pod(audit_compute, exam.pod_id, deployment.settings)
    is_at_work = jobs.is_at_work(deployment.store, pod, exam, "exam")
    return None if is_at_work else (exam.submission_id, f"{exam.pod_id}/{exam.state}")


def advance_sealed_exam(
    deployment: Deployment, audit_compute: Compute, submission_id: str
) -> SealedExam | None:
    """Starts the submission's sealed exam if its turn has come, or collects it. It never waits."""
    text_in_use(deployment)
    with deployment.home.lock("sealed-exam"):
        with deployment.store.write() as tx:
            is_free = jobs.audit_compute_is_free(deployment.settings, tx)
            owed = next_unexamined(deployment.settings, tx) if is_free else None
            if owed and owed.submission_id == submission_id:
                run = tx.runs.latest(submission_id)
                assert run is not None and owed.text_id is not None
                tx.sealed.open(submission_id, run.id, owed.text_id)
            exam = next(reversed(tx.sealed.exams(submission_id=submission_id)), None)
            if exam is None or exam.ended_at_ms is not None:
                return exam
            text = next(each for each in tx.sealed.texts() if each.id == exam.text_id)
        pod = Pod(audit_compute, exam.pod_id, deployment.settings)
        try:
            exam = _take_step(deployment, pod, exam, text)
        except Exception as error:  # noqa: BLE001
            # Whatever broke, the attempt must end, or it would hold the audit compute for good.
            with deployment.store.write() as tx:
                exam = _attempt_broke(deployment.settings, tx, exam, text, error)
        if exam.ended_at_ms is not None:
            pod.release_or_leave()
    show_waits(deployment)
    return exam


def retire(deployment: Deployment, progress: Progress = lambda _: None) -> SealedText:
    """Draws the successor of the sealed text. It comes into use once no exam on it is owed."""
    successor = draw_successor(deployment, progress)
    with deployment.store.write() as tx:
        change_text_if_ready(deployment.settings, tx)
    show_waits(deployment)
    return successor


def change_text_if_ready(settings: Settings, tx: Transaction) -> None:
    """Puts the successor to use, and gives every score its new loss, if no exam on it is owed."""
    successor = next(iter(tx.sealed.unretired()[1:]), None)
    if successor is None or any(each.text_id == successor.id for each in unexamined(settings, tx)):
        return
    tx.sealed.put_to_use(successor)
    losses = {
        exam.run_id: exam.loss for exam in tx.sealed.exams(text_id=successor.id, state="done")
    }
    for row in tx.submissions.newest():
        if row.is_verified and (run := tx.runs.latest(row.id)):
            loss = losses.get(run.id) if value_of(row.outcome) else None
            if (loss, row.sealed_loss) != (None, None):
                score_again(tx, row.id, sealed_loss=loss)


def make_claim(settings: Settings, tx: Transaction, submission_id: str) -> None:
    """Makes a verified score that has no checkpoint a claim, which is trained again in its turn."""
    score_again(tx, submission_id, sealed_loss=None, verified=False, audited=False)
    change_text_if_ready(settings, tx)


def _take_step(deployment: Deployment, pod: Pod, exam: SealedExam, text: SealedText) -> SealedExam:
    documents = documents_of(deployment.home, text)

    def start() -> None:
        requests = [Loss(id=str(at), text=document) for at, document in enumerate(documents)]
        with staged_checkpoint(deployment, exam.submission_id) as (inputs, _):
            sealed = Exam(requests=[*requests], sealed_probes=deployment.recipe.sealed_probes)
            sealed.write(inputs.exam)
            pod.start("exam", inputs=inputs)

    if not jobs.drive(deployment.store, pod, exam, "exam", start):
        return exam
    responses = pod.result(Responses)
    answers = (usable_loss(responses.answers.get(str(at))) for at in range(len(documents)))
    losses = [
        bits_per_byte(answer.nats if answer else None, len(document.encode()))
        for answer, document in zip(answers, documents, strict=True)
    ]
    with deployment.store.write() as tx:
        exam = tx.sealed.finish(exam, losses)
        run, metrics = tx.runs.get(exam.run_id), tx.runs.metrics(exam.run_id)
        assert metrics is not None and exam.loss is not None
        # A table could raise its own ceiling with a memorised validation cut, but not here.
        above = ceiling_findings(run.subject.g2_ceiling, exam.loss, metrics.battery.g2_results)
        if found := [*causality_findings(responses), *above]:
            overrule(tx, exam.submission_id, found)
        return _record(deployment.settings, tx, exam, text)


def _record(settings: Settings, tx: Transaction, exam: SealedExam, text: SealedText) -> SealedExam:
    row = tx.submissions.get(exam.submission_id)
    if text.in_use_since_ms is not None and row.is_verified and value_of(row.outcome):
        score_again(tx, row.id, sealed_loss=exam.loss)
    change_text_if_ready(settings, tx)
    return exam


def _attempt_broke(
    settings: Settings, tx: Transaction, exam: SealedExam, text: SealedText, error: Exception
) -> SealedExam:
    """A model that fails twice by its own fault has answered nothing, and is graded so."""
    attempts = tx.sealed.exams(run_id=exam.run_id, text_id=text.id)
    fault, earlier = jobs.fault_of(error), [each.fault for each in attempts if each.fault]
    if fault.is_own and any(each.is_own for each in earlier):
        exam = tx.sealed.finish(exam, [UNANSWERED_BITS_PER_BYTE] * text.documents)
        return _record(settings, tx, exam, text)
    is_lost = isinstance(error, BadArtifact) and len(earlier) + 1 >= LOST_AFTER_FAULTS
    if is_lost or isinstance(error, CheckpointPruned):
        make_claim(settings, tx, exam.submission_id)
    return tx.sealed.fail(exam, fault)
