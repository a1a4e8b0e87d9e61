"""Takes submissions through the services, as the sensors and assets would."""

import time

from prism_core.sr25519 import Keypair
from prism_services.grading.grade import grade_run
from prism_services.intake.accept import accept
from prism_services.runs.exam import stage_exam
from prism_services.runs.harvest import harvest
from prism_services.runs.launch import launch
from prism_services.runs.schedule import due_to_start, poll_pods
from prism_services.scoring.score import score
from prism_services.screening.review import review
from prism_services.screening.screen import screen

STEPS = {
    "start": (screen, launch),
    "stage_exam": (stage_exam,),
    "finish": (harvest, grade_run, review, score),
}


def submit(platform, bundle, hotkey=None, payer=None):
    hotkey = hotkey or Keypair.generate().hotkey
    return accept(platform, bundle, hotkey=hotkey, label=None, payer=payer).submission_id


def row(platform, submission_id):
    with platform.store.read() as tx:
        return tx.submissions.get(submission_id)


def latest_run(platform, submission_id):
    with platform.store.read() as tx:
        return tx.runs.latest(submission_id)


def metrics(platform, submission_id):
    with platform.store.read() as tx:
        return tx.runs.metrics(tx.runs.latest(submission_id).id)


def slot(platform, submission_id):
    with platform.store.read() as tx:
        return tx.slots.get(tx.submissions.get(submission_id).miner_hotkey)


def events(platform, submission_id):
    with platform.store.read() as tx:
        return tx.submissions.events(submission_id)


def tick(platform):
    for due in (*poll_pods(platform), *due_to_start(platform)):
        for service in STEPS[due.step]:
            service(platform, due.submission.id)


def drive(platform, until):
    while not until():
        tick(platform)
        time.sleep(0.1)


def run(platform, bundle):
    """Submit, really train and examine, and return the final row."""
    submission_id = submit(platform, bundle)
    drive(platform, lambda: row(platform, submission_id).status.is_final)
    return row(platform, submission_id)
