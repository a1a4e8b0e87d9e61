"""Takes submissions through the services, as the sensors and assets would."""

import contextlib
import time
from unittest import mock

from prism_core.sr25519 import Keypair
from prism_services.audit.queue import show_waits
from prism_services.audit.sealed_loss import advance_sealed_exam, due_sealed_exam
from prism_services.audit.verification import advance_audit, due_audit
from prism_services.emission.leaves import compose_leaves, deliver_leaves
from prism_services.foundations.rounds import observe_chain
from prism_services.grading.grade import grade_run
from prism_services.intake.accept import accept
from prism_services.runs.exam import stage_exam
from prism_services.runs.harvest import harvest
from prism_services.runs.launch import launch
from prism_services.runs.pods import cancel_run, release_again, rent_again
from prism_services.runs.schedule import due_to_start, poll_pods
from prism_services.scoring.score import score
from prism_services.screening.review import review
from prism_services.screening.screen import screen

UPKEEP = {"rent": rent_again, "release": release_again, "cancel": cancel_run}
ON_A_POD = {"stage_exam": stage_exam, **UPKEEP}


def submit(platform, bundle, hotkey=None, payer=None):
    hotkey = hotkey or Keypair.generate().hotkey
    return accept(
        platform, platform.chain, bundle, hotkey=hotkey, label=None, payer=payer
    ).submission_id


def row(platform, submission_id):
    with platform.store.read() as tx:
        return tx.submissions.get(submission_id)


def latest_run(platform, submission_id):
    with platform.store.read() as tx:
        return tx.runs.latest(submission_id)


def metrics(platform, submission_id):
    with platform.store.read() as tx:
        return tx.runs.metrics_json(tx.runs.latest(submission_id).id)


def slot(platform, submission_id):
    with platform.store.read() as tx:
        return tx.slots.get(tx.submissions.get(submission_id).miner_hotkey)


def events(platform, submission_id):
    with platform.store.read() as tx:
        return tx.submissions.events(submission_id)


def take(platform, due):
    id, compute = due.submission.id, platform.compute
    if due.step == "start":
        screen(platform, platform.reviewer, id)
        launch(platform, compute, id)
    elif due.step == "finish":
        harvest(platform, compute, id)
        grade_run(platform, id)
        review(platform, platform.reviewer, id)
        score(platform, id)
        show_waits(platform)
    else:
        ON_A_POD[due.step](platform, compute, id)


def tend_pods(platform):
    for due in poll_pods(platform, platform.compute):
        take(platform, due)


def tick(platform):
    on_pods = poll_pods(platform, platform.compute)
    for due in (due for due in on_pods if due.step in UPKEEP):
        take(platform, due)
    for due in (*(due for due in on_pods if due.step not in UPKEEP), *due_to_start(platform)):
        take(platform, due)


def drive(platform, until):
    while not until():
        tick(platform)
        time.sleep(0.1)


def run(platform, bundle):
    """Submit, really train and examine, and return the final row."""
    submission_id = submit(platform, bundle)
    drive(platform, lambda: row(platform, submission_id).status.is_final)
    return row(platform, submission_id)


@contextlib.contextmanager
def on_miners_pods():
    """Local pods count as rented by their miners meanwhile, so their results are claims."""
    with mock.patch("prism_services.runs.launch._payment", return_value=("local", "miner")):
        yield


def tend_audit_compute(platform):
    """Verifies claims and measures sealed losses, until nothing is due or at work."""
    compute = platform.audit_compute
    while True:
        if audit := due_audit(platform, compute):
            advance_audit(platform, compute, audit[0])
        if exam := due_sealed_exam(platform, compute):
            advance_sealed_exam(platform, compute, exam[0])
        with platform.store.read() as tx:
            if not (audit or exam or tx.audit_job()):
                return
        time.sleep(0.1)


def next_pay(platform):
    """Turns the epoch, and returns the outcome of each hotkey that it pays."""
    platform.chain.advance()
    number = observe_chain(platform, platform.chain).epoch
    leaves = compose_leaves(platform, number)
    deliver_leaves(platform, platform.gateway, number)
    return {leaf.hotkey: leaf.outcome for leaf in leaves if getattr(leaf.outcome, "value", 0)}
