"""What the routes of a replay serve, to whom and from when."""

import hashlib
import io
from contextlib import closing
from zipfile import ZipFile

import pytest

from prism_core.intake import read_zip
from prism_core.lifecycle import Status
from prism_core.sr25519 import Keypair
from prism_resources import checkpoints
from prism_resources.store.schema import packs, rounds, submissions
from tests.api.client import ARCHIVE, Client, refusal
from tests.prism_services.evidence.conftest import opened
from tests.support import pipeline
from tests.support.rows import add_row

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("replay")]
PARTS = ("zip", "export", "export?run=1", "audit", "checkpoint", "checkpoint/tokenizer.json")


def answers(contest, id):
    found = {part: contest.client.get(f"/v1/submissions/{id}/{part}") for part in PARTS}
    return {part: 200 if each.is_success else refusal(each) for part, each in found.items()}


def change(contest, statement):
    with contest.platform.store.write() as tx:
        tx.connection.execute(statement)


def test_nothing_is_served_before_its_round_or_its_patch_is_public(contest):
    assert set(answers(contest, contest.alice).values()) == {200}
    change(contest, packs.update().values(tier="private"))  # and it serves every round
    withheld = {part for part, answer in answers(contest, contest.alice).items() if answer != 200}
    assert withheld == {"export", "export?run=1"}
    signed = contest.client.get("/v1/epochs/4/record").json()
    assert signed["record"]["entries"][1]["slices"] and signed["measurements"] == {}

    change(contest, rounds.update().values(revealed_at_ms=None))
    assert set(answers(contest, contest.alice).values()) == {(403, "withheld")}
    with contest.platform.store.read() as tx:
        secrets = [round.seed.hex() for round in tx.rounds.newest(9)]
        secrets += [tx.rounds.get(1).derive("slice", tx.runs.get(2).pack_digest).hex()]
        secrets += [str(loss) for exam in tx.sealed.exams() for loss in exam.losses]
    text = contest.client.get("/v1/epochs/4/record").text
    assert [secret for secret in secrets if secret in text] == []

    change(contest, rounds.update().values(revealed_at_ms=1))
    change(contest, submissions.update().values(status=Status.FAILED))
    assert set(answers(contest, contest.alice).values()) == {(403, "patch_not_public")}


def test_an_export_names_no_folder_of_the_master_and_no_loss_on_the_text_in_use(built):
    home, _, bob = built
    with closing((platform := opened(home)).store):
        data = Client(platform).get(f"/v1/submissions/{bob}/export").content
    with ZipFile(io.BytesIO(data)) as archive:
        files = {name: archive.read(name).decode() for name in archive.namelist()}
    assert '"path":"/master/training.parquet"' in files["evidence/order.json"]
    assert files["evidence/train.log"] == 'File "/master/pods/entry.py"'
    assert '"sealed_losses": {}' in files["export.json"]
    assert [name for name, text in files.items() if str(home) in text] == []


def test_ordinary_states_get_a_4xx_that_says_why(contest):
    get = contest.client.get
    assert refusal(get("/v1/epochs/1/record")) == (404, "no_record")
    assert refusal(get("/v1/epochs/0/record")) == (404, "not_sealed")
    assert refusal(get("/v1/epochs/99/record")) == (404, "not_found")
    with contest.platform.store.write() as tx:
        rejected = add_row(tx, status=Status.REJECTED)
    assert [*answers(contest, rejected).values()] == [
        200, (404, "not_found"), (404, "not_found"), 200, (403, "not_paid"), (403, "not_paid"),
    ]  # fmt: skip
    assert refusal(get(f"/v1/submissions/{contest.alice}/checkpoint?run=1")) == (403, "not_paid")

    path = f"/v1/submissions/{contest.bob}/checkpoint"
    for file in get(path).json()["files"]:
        assert hashlib.sha256(get(f"{path}/{file['name']}").content).hexdigest() == file["sha256"]
    assert get(f"{path}/tokenizer.json", headers={"Range": "bytes=0-0"}).content == b"{"
    assert refusal(get(f"{path}/..run-3.receipt")) == (404, "not_found")
    files = contest.platform.home.run_files(pipeline.latest_run(contest.platform, contest.bob))
    checkpoints.prune(files.checkpoint)
    (files.evidence / "key.json").unlink()
    found = answers(contest, contest.bob)
    assert (found["checkpoint/tokenizer.json"], found["export"]) == (
        (410, "pruned"),
        (409, "damaged"),
    )


@pytest.mark.parametrize(("extra", "kind"), [(None, "as-sent"), (".env", "repacked")])
def test_a_zip_is_served_as_sent_unless_it_held_another_file(contest, extra, kind):
    with ZipFile(buffer := io.BytesIO(ARCHIVE), "a") as archive:
        archive.comment = b"packed by hand"
        if extra:
            archive.writestr(extra, "LIUM_API_KEY=a-miner-key")
    sent = buffer.getvalue()
    id = contest.client.submit(sent, key=Keypair.generate()).json()["submission_id"]
    change(contest, submissions.update().values(status=Status.REJECTED))
    assert refusal(contest.client.get(f"/v1/submissions/{id}/zip")) == (403, "withheld")
    pipeline.next_pay(contest.platform)
    answer = contest.client.get(f"/v1/submissions/{id}/zip")
    assert (answer.headers["X-Prism-Zip"], answer.content) == (kind, ARCHIVE if extra else sent)
    assert read_zip(answer.content).submission_id == id
