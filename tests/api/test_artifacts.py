import hashlib
import json
import shutil
import subprocess
import tarfile

import pytest

from harness.corpus import file_sha256
from harness.protocol.layout import CHECKPOINT_INDEX
from prism_core.errors import OperatorFault
from prism_resources.checkpoints import budget_bytes
from prism_services.runs.checkpoints import pull_checkpoint, verify_parked
from tests.api.client import ADMIN, Client, refusal
from tests.support.checkpoints import open_run, tar_of, write_checkpoint, write_index

pytestmark = pytest.mark.slow

SHARD = "checkpoint.shard01.safetensors"


class Scene:
    """A run whose pod holds a checkpoint of 16 parameters."""

    def __init__(self, platform):
        self.platform, self.run = platform, open_run(platform)
        self.pod = write_checkpoint(platform.home.root / "pods" / self.run.pod_id / "checkpoint")
        self.files = platform.home.run_files(self.run)
        self.path = f"/v1/admin/artifacts/{self.run.submission_id}"
        self.client = Client(platform)

    def pull(self):
        receipt = pull_checkpoint(self.platform.home, self.run, self.platform.compute.own)
        with self.platform.store.write() as tx:
            self.run = tx.runs.update(self.run.id, checkpoint_sha256=receipt.sha256)
        return receipt

    def upload(self, body, **headers):
        own = {"X-Prism-Sha256": hashlib.sha256(body).hexdigest(), "X-Prism-N-Params": "16"}
        sent = {k: v for k, v in {**ADMIN, **own, **headers}.items() if v is not None}
        return self.client.post(f"{self.path}/receive", content=body, headers=sent)

    def on_disk(self):
        return sorted(path.name for path in self.files.checkpoint.parent.iterdir())


@pytest.fixture
def scene(make_platform, admin_tokens):
    return Scene(make_platform(admin_tokens_file=admin_tokens, test_max_params=100))


def member(name, kind=tarfile.REGTYPE, size=0):
    header = tarfile.TarInfo(name)
    header.type, header.size, header.linkname = kind, size, "elsewhere"
    return header


def test_the_receipt_covers_every_file_and_is_never_taken_on_trust(scene):
    receipt = scene.pull()
    assert {file.name: file.sha256 for file in receipt.files} == {
        path.name: file_sha256(path) for path in scene.pod.iterdir()
    }
    assert (receipt.n_params, receipt.sha256) == (16, file_sha256(scene.pod / CHECKPOINT_INDEX))
    assert scene.client.get(scene.path, headers=ADMIN).json() == json.loads(
        (scene.files.receipts / "RECEIPT.json").read_text()
    )
    for path in (*scene.files.checkpoint.iterdir(), *scene.files.receipts.iterdir()):
        whole = path.read_bytes()
        is_paper = path.parent == scene.files.receipts
        path.write_bytes(whole.replace(b": 16,", b": 17,") if is_paper else whole[:-1] + b"!")
        with pytest.raises(OperatorFault, match=path.name):
            verify_parked(scene.platform.home, scene.run)
        assert refusal(scene.client.get(scene.path, headers=ADMIN)) == (400, "integrity")
        path.write_bytes(whole)
    assert verify_parked(scene.platform.home, scene.run) == receipt


def test_a_pod_that_departs_from_its_index_or_budget_gets_nothing_parked(scene):
    def edit(name, old, new):
        (scene.pod / name).write_bytes((scene.pod / name).read_bytes().replace(old, new))

    def pad_and_list_it():
        edit(SHARD, b"}}", b"}}hidden")
        write_index(scene.pod, n_params=16)

    shard_size = f'"bytes":{(scene.pod / SHARD).stat().st_size}'.encode()
    for change, cause in [
        (lambda: write_index(scene.pod, n_params=101), "the limit is 100"),
        (lambda: write_index(scene.pod, n_params=15), "hold 16 parameters"),
        (lambda: edit(CHECKPOINT_INDEX, shard_size, b'"bytes":99000000'), "leaves it"),
        (lambda: edit(CHECKPOINT_INDEX, SHARD.encode(), b"../x"), "unreadable"),
        (lambda: edit(CHECKPOINT_INDEX, SHARD.encode(), b"model.pt"), "no checkpoint has"),
        (lambda: edit(SHARD, b"}}", b"}} "), "is over"),
        (lambda: edit(SHARD, b"}}\1", b"}}\2"), "does not match"),
        (lambda: (scene.pod / SHARD).unlink(), "has no"),
        (pad_and_list_it, "well-formed"),
    ]:
        change()
        with pytest.raises(OperatorFault, match=cause):
            scene.pull()
        assert scene.on_disk() == []
        shutil.rmtree(scene.pod)
        write_checkpoint(scene.pod)


def test_an_upload_restores_a_lost_or_damaged_checkpoint(scene):
    pulled = scene.pull()
    shutil.rmtree(scene.files.checkpoint)
    assert refusal(scene.client.get(scene.path, headers=ADMIN)) == (404, "not_found")
    by_tar = subprocess.check_output(["tar", "-C", scene.pod, "-cf", "-", "."])
    assert scene.upload(by_tar).json()["source"] == "admin_upload"

    (scene.files.checkpoint / SHARD).write_text("rot")
    (scene.files.checkpoint / "stray").touch()
    with scene.platform.store.write() as tx:
        tx.submissions.update(scene.run.submission_id, n_params=16)
    assert scene.upload(tar_of(scene.pod), **{"X-Prism-N-Params": None}).status_code == 200
    assert verify_parked(scene.platform.home, scene.run).files == pulled.files


def test_a_bad_upload_changes_nothing(scene, tmp_path):
    good = tar_of(scene.pod)
    assert refusal(scene.upload(good)) == (404, "not_found")  # the store has no hash to hold it to
    receipt, before = scene.pull(), scene.on_disk()
    for body, cause in [
        (tar_of(write_checkpoint(tmp_path / "other", fill=b"\2")), "examined on"),
        (tar_of(scene.pod, member("../escaped")), "no file of"),
        (tar_of(scene.pod, member(str(tmp_path / "escaped")[-90:])), "no file of"),
        (tar_of(scene.pod, member("RECEIPT.json")), "no file of"),
        (tar_of(scene.pod, member(SHARD, tarfile.SYMTYPE)), "is a link"),
        (tar_of(scene.pod, member(SHARD, tarfile.LNKTYPE)), "is a link"),
        (tar_of(scene.pod, member(SHARD)), "twice"),
        (tar_of(scene.pod, member("checkpoint.shard07.safetensors")), "not in the index"),
        (tar_of(scene.pod, member(SHARD, size=budget_bytes(16) + 1)), "leaves it"),
        (good[:2000], "cut short"),
        (b"words " * 200, "not an uncompressed tar"),
    ]:
        response = scene.upload(body)
        assert refusal(response) == (400, "integrity")
        assert cause in response.json()["error"]
    for header, value, code in [
        ("X-Prism-Sha256", "0" * 64, "integrity"),
        ("X-Prism-Sha256", None, "missing_sha256"),
        ("X-Prism-N-Params", "15", "integrity"),
        ("X-Prism-N-Params", "-1", "invalid_n_params"),
        ("X-Prism-N-Params", None, "n_params_unknown"),
    ]:
        assert refusal(scene.upload(good, **{header: value})) == (400, code)
    assert refusal(scene.upload(good, Authorization=None)) == (401, "unauthorized")
    malformed = scene.client.get("/v1/admin/artifacts/x", headers=ADMIN)
    assert refusal(malformed) == (400, "invalid_submission_id")
    assert (scene.on_disk(), verify_parked(scene.platform.home, scene.run)) == (before, receipt)
