"""Renting, posting and releasing on Verda, with jobs that the stand-in holds back."""

import io
import subprocess
import sys
import tarfile

import pytest

from harness.protocol.order import CorpusCut, Order, Submitted, TrainingBudget
from harness.protocol.report import LogTail, Status
from prism_core.errors import OperatorFault
from prism_core.payer import VerdaPayer
from prism_resources.compute import NoCapacity, RentRefused, TooLarge
from prism_resources.compute.verda import backend, jobs, unsupported
from prism_resources.compute.verda.backend import VerdaCompute
from prism_resources.compute.verda.jobs import BadReply, unpack_reply
from prism_resources.compute.verda.ledger import PodFiles
from prism_resources.settings import Settings
from tests.fakes.verda import IMAGE, KEYS, PAYER, verda  # noqa: F401

POD = "prism-test-1"
SHARD = "checkpoint/checkpoint.shard00.safetensors"
DONE = Status(state="done", detail="", heartbeat_ms=1, log=LogTail(total=9, lines=["bye"]))
STATUS = ("results/train.status.json", DONE.model_dump_json().encode())


def order(corpus="corpus", max_params=100, snapshots=True):
    plan = TrainingBudget(
        **{**dict.fromkeys(TrainingBudget.model_fields, 1), "max_params": max_params}
    )
    cut = CorpusCut(path=str(corpus), sha256="0" * 64, train_rows=1, val_rows=1)
    terms = {"base": "pin", "entry": "entry.py", "config": None, "snapshots": snapshots}
    return Order(subject=Submitted(plan=plan, corpus=cut, **terms), probes={})


def tar(*members):
    """Each member is a name and its bytes, or a name and a tar type."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            if content in (tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.XHDTYPE):
                member.type, member.linkname = content, "order.json"
            else:
                member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return out.getvalue()


@pytest.fixture
def stand_in(verda):  # noqa: F811
    verda.hold = True
    return verda


@pytest.fixture
def compute(stand_in, tmp_path):
    """Makes a new backend for each call, as the platform does."""

    def make(payer=PAYER, **changes):
        settings = Settings(**{**stand_in.settings(), **changes})
        return VerdaCompute(settings, tmp_path / "state", payer)

    return make


@pytest.fixture
def provided(compute, tmp_path):
    (tmp_path / "inputs").mkdir()
    (tmp_path / "corpus").write_bytes(b"rows")
    order(tmp_path / "corpus").write(tmp_path / "inputs" / "order.json")
    compute().rent(POD)
    compute().provide(POD, tmp_path / "inputs")


@pytest.fixture
def job(provided, compute, stand_in):
    compute().start(POD, "train")
    return stand_in.jobs[0]


def test_a_deployment_has_the_pinned_image_and_gpu_and_a_deadline(compute, stand_in):
    assert compute().rental(POD) is None
    stand_in.lose = ["create"]
    compute().rent(POD)
    compute().rent(POD)
    assert stand_in.calls.count("create") == 1
    made = stand_in.deployments[POD]
    assert (made["containers"][0]["image"], made["compute"]) == (IMAGE, {"name": "B200", "size": 1})
    assert made["scaling"]["deadline_seconds"] == Settings().recipe.pod_lifetime_hours_cap * 3600
    assert compute().boot(POD).state == "done"
    compute().release(POD)
    rental = compute().rental(POD)
    assert (rental.gpu, rental.image, rental.usd_per_hour) == ("B200", IMAGE, None)


def test_a_deployment_that_was_never_recorded_is_adopted(compute, stand_in):
    stand_in.lose = ["status"]
    with pytest.raises(OperatorFault, match="no answer"):
        compute().rent(POD)
    compute().rent(POD)
    assert (stand_in.calls.count("create"), compute().pods()) == (1, [POD])


def test_sold_out_falls_back_only_to_what_the_pin_names(compute, stand_in):
    stand_in.sold_out = {"B200"}
    with pytest.raises(NoCapacity, match="no B200 free"):
        compute().rent(POD)
    assert stand_in.deployments == {}
    compute(pod_gpu_name="B200, H200").rent(POD)
    assert compute().rental(POD).gpu == "H200"


@pytest.mark.parametrize("call", ["token", "offers", "create"])
def test_a_rate_limit_is_no_capacity(compute, stand_in, call):
    stand_in.refuse[call] = (429, "too_many", "slow down")
    with pytest.raises(NoCapacity) as raised:
        compute().rent(POD)
    assert (raised.value.rate_limited, raised.value.retry_after_s) == (True, 7)


@pytest.mark.parametrize("value", ["planted-wrong", "planted-wrong\r\nX:é"])
@pytest.mark.parametrize("key", KEYS)
def test_a_wrong_credential_is_refused_and_never_quoted(compute, stand_in, key, value):
    with pytest.raises(RentRefused) as raised:
        compute(VerdaPayer(**{**KEYS, key: value})).rent(POD)
    assert "planted" not in str(raised.value)
    assert stand_in.deployments == {}


def test_an_empty_account_is_refused(compute, stand_in):
    stand_in.refuse["create"] = (400, "insufficient_funds", "top up")
    with pytest.raises(RentRefused, match="insufficient_funds: top up"):
        compute().rent(POD)


def test_an_expired_token_is_renewed(compute, stand_in):
    kept = compute()
    kept.rent(POD)
    stand_in.tokens.clear()
    assert kept.pods() == [POD]


def test_no_redirect_is_followed(compute, stand_in):
    stand_in.refuse["list"] = (307, "moved", "")
    with pytest.raises(OperatorFault, match="307"):
        compute().pods()
    assert "offers" not in stand_in.calls


def test_the_inference_key_takes_plain_http_only_to_a_known_loopback_name(stand_in, request):
    stand_in.endpoint = stand_in.url.replace("127.0.0.1", "127.1")  # still the stand-in
    with pytest.raises(OperatorFault, match="only over https"):
        request.getfixturevalue("job")


@pytest.mark.parametrize("lost", [["job"], ["job", "status"]])
def test_a_job_whose_answer_is_lost_is_posted_once(provided, compute, stand_in, lost):
    stand_in.lose = list(lost)
    if "status" in lost:
        with pytest.raises(OperatorFault, match="no answer"):
            compute().start(POD, "train")
    for _ in range(2):
        compute().start(POD, "train")
    assert (len(stand_in.jobs), stand_in.lose) == (1, [])
    pod = compute().poll(POD, "train")
    assert (pod.state, pod.heartbeat_ms, pod.log) == ("running", None, None)


def test_a_job_that_never_arrived_is_posted_again(provided, compute, stand_in):
    stand_in.refuse["job"] = (503, "service_unavailable", "later")
    with pytest.raises(OperatorFault, match="later"):
        compute().start(POD, "train")
    stand_in.refuse.clear()
    compute().start(POD, "train")
    assert len(stand_in.jobs) == 1


def test_a_job_too_large_for_verda_fails(provided, compute, stand_in):
    stand_in.refuse["job"] = (413, "invalid_request", "")
    compute().start(POD, "train")
    assert compute().poll(POD, "train").failure.reason == "too_large"


def test_no_exam_is_sent_before_training_has_ended(job, compute, stand_in, tmp_path):
    compute().put_exam(POD, tmp_path / "corpus")
    with pytest.raises(OperatorFault, match="not finished training"):
        compute().start(POD, "exam")
    assert stand_in.jobs == [job]


def test_a_glance_downloads_nothing(job, compute, tmp_path):
    job.complete(tar(STATUS, (SHARD, b"w" * 1200)))
    for look, has_arrived in ((compute().glance, False), (compute().poll, True)):
        assert look(POD, "train").state == "done"
        assert compute().fetch(POD, SHARD, tmp_path / "got") is has_arrived


def test_a_download_that_broke_off_is_made_again(job, compute, stand_in, tmp_path):
    job.complete(tar(STATUS, (SHARD, b"w" * 1200)))
    stand_in.lose = ["result"]
    with pytest.raises(OperatorFault, match="no answer"):
        compute().poll(POD, "train")
    assert not compute().fetch(POD, STATUS[0], tmp_path / "got")
    files = PodFiles(tmp_path / "state", POD)
    with files.locked():
        assert compute().poll(POD, "train").state == "running"
        (files.local_copy / ".staging-of-a-killed-process").mkdir()

    pod = compute().poll(POD, "train")
    assert (pod.state, pod.log, pod.heartbeat_ms) == ("done", DONE.log, None)
    assert list(files.local_copy.glob(".*")) == []
    assert compute().fetch(POD, SHARD, tmp_path / "got")
    assert (tmp_path / "got").read_bytes() == b"w" * 1200
    assert not compute().fetch(POD, "../../ledger.json", tmp_path / "got")
    with pytest.raises(TooLarge):
        compute().fetch(POD, SHARD, tmp_path / "got", max_bytes=1199)


def test_a_refused_reply_fails_the_pod_for_good(job, compute, stand_in, tmp_path):
    job.complete(tar(STATUS, (SHARD, b"w" * 1201)))
    for _ in range(2):
        assert "checkpoint is over 1,200 bytes" in compute().poll(POD, "train").failure.message
    assert stand_in.calls.count("result") == 1
    assert not compute().fetch(POD, STATUS[0], tmp_path / "got")


@pytest.mark.parametrize("status", [b"{}", STATUS[1].replace(b"done", b"running")])
def test_a_reply_without_an_ending_is_lost(job, compute, status):
    job.complete(tar((STATUS[0], status)))
    assert compute().poll(POD, "train").failure.reason == "lost"


@pytest.mark.parametrize(
    ("member", "why"),
    [
        (("../outside", b"data"), "not a file that"),
        (("checkpoint/../../outside", b"data"), "not a file that"),
        (("order.json", b"data"), "not a file that"),
        (("results/responses.json", b"data"), "not a file that"),
        (("snapshots/12/tokenizer.json", b"data"), "not a file that"),
        (("token_counts.npy", tarfile.SYMTYPE), "not a regular file"),
        (("token_counts.npy", tarfile.LNKTYPE), "not a regular file"),
        (("token_counts.npy", tarfile.XHDTYPE), "not a regular file"),
        ((SHARD, b"data"), "comes twice"),
        ((SHARD.replace("00", "01"), b"w" * 601), "over 1,200 bytes"),
        ((STATUS[0], b" " * (4 << 20) + b"{}"), "over 4,194,304 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_a_bad_member_is_refused_before_it_is_written(tmp_path, member, why):
    with pytest.raises(BadReply, match=why):
        unpack_reply(iter([tar((SHARD, b"w" * 600), member)]), tmp_path / "run", order(), "train")
    written = {path: path.stat().st_size for path in tmp_path.rglob("*") if not path.is_dir()}
    assert written == {tmp_path / "run" / SHARD: 600}


@pytest.mark.parametrize(
    ("reply", "phase", "why"),
    [
        (tar((SHARD, b"weights")), "exam", "not a file that"),
        (tar(("snapshots.json", b"{}")), "train", "not a file that"),
        (tar((SHARD, b"weights"))[:1024], "train", "ends early"),
        (b"<html>" * 100, "train", "not a tar"),
    ],
    ids=["weights from an exam", "snapshots unasked", "short", "no tar"],
)
def test_a_reply_must_be_what_its_job_leaves(tmp_path, reply, phase, why):
    with pytest.raises(BadReply, match=why):
        unpack_reply(iter([reply]), tmp_path / "run", order(snapshots=False), phase)


def test_an_outage_is_unknown_and_only_a_404_is_lost(job, compute, stand_in):
    for call, status in (("status", 500), ("token", 404)):
        stand_in.refuse = {call: (status, "server_error", "")}
        with pytest.raises(OperatorFault, match=str(status)):
            compute().poll(POD, "train")
    stand_in.refuse = {}
    stand_in.vanish(POD)
    assert compute().poll(POD, "train").failure.reason == "lost"
    assert compute().boot(POD).failure.reason == "lost"


def test_a_deployment_that_vanishes_between_the_jobs_is_lost(job, compute, stand_in, tmp_path):
    job.complete(tar(STATUS))
    assert compute().poll(POD, "train").state == "done"
    stand_in.vanish(POD)
    compute().put_exam(POD, tmp_path / "corpus")
    compute().start(POD, "exam")
    assert compute().poll(POD, "exam").failure.reason == "lost"


def test_a_dead_replica_is_lost_once_its_deadline_has_passed(job, compute, stand_in, monkeypatch):
    stand_in.run(job)
    stand_in.kill_replica(POD)
    job.thread.join()
    assert compute().poll(POD, "train").state == "running"
    later = jobs.now_ms() + (Settings().recipe.pod_lifetime_hours_cap + 1) * 3_600_000
    monkeypatch.setattr(jobs, "now_ms", lambda: later)
    assert "past Verda's limit" in compute().poll(POD, "train").failure.message


@pytest.mark.slow
def test_a_bootstrap_that_leaves_no_status_is_reported_with_its_last_words(job, compute, stand_in):
    job.request.write_bytes(tar(("bootstrap.sh", b'echo "no disk for $1"; exit 9')))
    stand_in.run(job)
    job.thread.join()
    message = compute().poll(POD, "train").failure.message
    assert message == "the bootstrap ended with 9 and left no result. no disk for train"
    assert job.process.returncode == 0


def test_a_release_waits_for_a_404(job, compute, stand_in, monkeypatch, tmp_path):
    monkeypatch.setattr(backend, "CONFIRM_PAUSES_S", (0, 0))
    stand_in.deployments["another-project"] = {}
    stand_in.slow_delete = 3
    with pytest.raises(OperatorFault, match="not finished deleting"):
        compute().release(POD)
    assert compute().pods() == [POD]
    stand_in.lose = ["delete"]
    compute().release(POD)
    assert compute().pods() == []
    assert not PodFiles(tmp_path / "state", POD).local_copy.exists()


def test_a_ledger_in_another_format_is_refused(provided, compute, tmp_path):
    ledger = tmp_path / "state" / POD / "ledger.json"
    ledger.write_text(ledger.read_text().replace('"format":1', '"format":2'))
    with pytest.raises(OperatorFault, match="another format"):
        compute().rental(POD)


def test_what_verda_is_known_not_to_do_is_named():
    assert unsupported(Settings(pod_image_ref=IMAGE)) is None
    assert "one GPU" in unsupported(Settings(pod_image_ref=IMAGE, pod_gpu_count=2))
    assert "private" in unsupported(Settings(pod_image_ref=IMAGE, pod_docker_credential_id="a"))
    assert "PRISM_POD_IMAGE_REF" in unsupported(Settings())


@pytest.mark.slow
def test_asking_that_loads_no_http_client():
    code = "import sys, prism_resources.compute.verda; sys.exit('httpx' in sys.modules)"
    assert subprocess.call([sys.executable, "-c", code]) == 0
