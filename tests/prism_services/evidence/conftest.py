"""A small competition, built once from a stored sample's real run. Nothing is trained.

Alice's claim and its verification are the sample's, and so is epoch 1, which has no record. Bob's
run has her answers and a lower sealed loss. Epoch 2 is paid under `wta`, and 3 and 4 under `sig`.
"""

import json
import shutil
from contextlib import closing
from types import SimpleNamespace

import pytest

from prism_core.errors import Refusal
from prism_core.lifecycle import Status
from prism_core.outcome import Score
from prism_resources import evidence
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from prism_resources.store.schema import epoch_records
from prism_services.grading.grade import grade_run
from prism_services.operations.backup import restore
from prism_services.runs.probes import derive_probe
from prism_services.scoring.score import score, score_again
from tests import samples
from tests.api.client import Client
from tests.support import pipeline
from tests.support.rows import BOB, CAROL, add_scored
from tests.support.toys import toy

SAMPLE = samples.FOLDER / "003"
TO_SCORING = ("llm_review", "provisioning", "running", "scoring")


def opened(home, **changes):
    fixed = {"dev_epoch_seconds": 1e10, "round_epochs": 1, "reads_per_minute": 0}
    return Platform(Settings(home=home, **{**fixed, **changes}))


def fetcher(client):
    def fetch(path, _limit):
        if (answer := client.get(path)).status_code == 200:
            return answer.content
        error = json.loads(answer.content)
        raise Refusal(error["code"], error["error"], status=answer.status_code)

    return fetch


def add_bob(platform, alice):
    id, model = pipeline.submit(platform, toy("# Bob's"), BOB), pipeline.latest_run(platform, alice)
    kept = ("round", "pack_digest", "battery", "checkpoint_sha256", "terms_id")
    with platform.store.write() as tx:
        run = tx.runs.open(id, backend="local", launch_round=model.launch_round)
        round = tx.rounds.get(run.launch_round)
    theirs, ours = platform.home.run_files(model), platform.home.run_files(run)
    shutil.copytree(theirs.checkpoint, ours.checkpoint)
    ours.evidence.mkdir(parents=True)
    swaps = {'"path":"corpus/': f'"path":"{platform.home.root}/corpus/'}
    for phase, probe in model.order.probes.items():
        new = derive_probe(round, id, phase).model_dump().values()
        swaps |= dict(zip(probe.model_dump().values(), new, strict=True))
    for path in theirs.evidence.glob("*.json"):
        text = path.read_text()
        for old, new in swaps.items():
            text = text.replace(old, new)
        (ours.evidence / path.name).write_text(text)
    (ours.evidence / "train.log").write_text(f'File "{platform.home.root}/pods/entry.py"')
    evidence.freeze(ours.evidence)
    with platform.store.write() as tx:
        order = type(model.order).read(ours.evidence / "order.json")
        tx.runs.update(run.id, state="harvested", order=order, **{n: vars(model)[n] for n in kept})
        tx.runs.save_verdict(id, run.id, tx.runs.verdict(alice, model.id))
        for status in TO_SCORING:
            tx.submissions.move(id, Status(status))
    grade_run(platform, id)
    score(platform, id)
    with platform.store.write() as tx:
        [hers] = tx.sealed.exams(submission_id=alice)
        exam = tx.sealed.open(id, run.id, hers.text_id)
        exam = tx.sealed.finish(exam, [0.9 * loss for loss in hers.losses])
        score_again(tx, id, sealed_loss=exam.loss)
    return id


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    folder, alice = tmp_path_factory.mktemp("replay"), samples.facts(SAMPLE)["submission_id"]
    (folder / "backup.tar").write_bytes(samples.backup_tar(SAMPLE))
    platform = opened(folder / "home")
    with closing(platform.store):
        restore(platform, folder / "backup.tar")
        with platform.store.write() as tx:  # as if a release without records had sealed epoch 1
            tx.connection.execute(epoch_records.delete())
        bob = add_bob(platform, alice)
        platform.chain.register(CAROL)
        add_scored(platform.store, CAROL, Score(0), sealed_loss=None)
        assert [*pipeline.next_pay(platform)] == [BOB]
    platform = opened(folder / "home", emission_mode="sig")
    with closing(platform.store):
        pipeline.next_pay(platform)
        pipeline.next_pay(platform)
    return folder / "home", alice, bob


@pytest.fixture
def contest(built, tmp_path):
    """A copy of the competition, with its API."""
    home, alice, bob = built
    platform = opened(shutil.copytree(home, tmp_path / "copy"))
    client = Client(platform)
    with closing(platform.store):
        yield SimpleNamespace(
            platform=platform, client=client, fetch=fetcher(client), alice=alice, bob=bob
        )
