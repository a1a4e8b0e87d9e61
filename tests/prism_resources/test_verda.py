"""Renting, posting and releasing on Verda, with jobs that the stand-in holds back."""

import io
import json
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
from prism_resources.compute.verda.job_server import LOG_BYTES, reply_of
from prism_resources.compute.verda.ledger import PodFiles
from prism_resources.settings import Settings
from tests.fakes.verda import IMAGE, KEYS, PAYER, verda  # noqa: F401

POD = "prism-test-1"
INDEX = ("checkpoint/checkpoint.index.json", '{"é": 1}\r\n'.encode())
DONE = Status(state="done", detail="", heartbeat_ms=1, log=LogTail(total=9, lines=["bye"]))
STATUS = ("results/train.status.json", DONE.model_dump_json().encode())


def order(corpus):
    plan = TrainingBudget(**dict.fromkeys(TrainingBudget.model_fields, 1))
    cut = CorpusCut(path=str(corpus), sha256="0" * 64, train_rows=1, val_rows=1)
    terms = {"base": "pin", "entry": "entry.py", "config": None}
    return Order(subject=Submitted(plan=plan, corpus=cut, **terms), probes={})


def reply(*files):
    return reply_of(dict(files))


def run_script(stand_in, job, script):
    """Runs the real job server on a shipment that has an exam, and this for its bootstrap."""
    with tarfile.open(job.request, "w:gz") as archive:
        for name, content in (("run/exam.json", b"questions"), ("bootstrap.sh", script.encode())):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    stand_in.run(job)
    job.thread.join()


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
    compute().put_exam(POD, tmp_path / "corpus")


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
    assert (rental.gpu, rental.image, rental.usd_per_hour) == ("B200", IMAGE, 5.5)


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


@pytest.mark.parametrize("call", ["token", "offers", "prices", "create"])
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
    compute(VerdaPayer(**{**KEYS, key: value})).release(POD)


def test_an_empty_account_is_refused(compute, stand_in):
    stand_in.refuse["create"] = (400, "insufficient_funds", "top up")
    with pytest.raises(RentRefused, match="insufficient_funds: top up"):
        compute().rent(POD)


def test_a_revoked_key_confirms_no_release(compute, stand_in):
    compute().rent(POD)
    with pytest.raises(OperatorFault, match="401"):
        compute(VerdaPayer(**{**KEYS, "client_secret": "revoked"})).release(POD)
    assert list(stand_in.deployments) == [POD]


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


@pytest.mark.parametrize(
    ("host", "path", "why"),
    [("127.1", f"/endpoints/{POD}", "only over https"), ("127.0.0.1", "/", "names no deployment")],
)
def test_the_inference_key_goes_to_no_doubtful_endpoint(stand_in, request, host, path, why):
    stand_in.endpoint = stand_in.url.replace("127.0.0.1", host) + path  # still the stand-in
    with pytest.raises(OperatorFault, match=why):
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


def test_a_job_that_is_too_large_does_not_start(provided, compute, stand_in, monkeypatch):
    stand_in.max_bytes = 1000
    with pytest.raises(OperatorFault, match=r"Verda takes no job of [\d,]+ bytes"):
        compute().start(POD, "train")
    monkeypatch.setattr(jobs, "MAX_REQUEST_BYTES", 2000)
    with pytest.raises(OperatorFault, match="may have 2,000 bytes"):
        compute().start(POD, "train")
    assert stand_in.calls.count("job") == 1


def test_no_job_is_posted_without_its_exam(compute, stand_in):
    compute().rent(POD)
    with pytest.raises(OperatorFault, match="no exam yet"):
        compute().start(POD, "train")


@pytest.mark.parametrize("prices", [{("B200", 1): 8.01}, {("B200", 2): 1}])
def test_a_gpu_that_is_too_dear_or_has_no_price_is_passed_over(compute, stand_in, prices):
    stand_in.prices = {("H200", 1): 8, **prices}
    with pytest.raises(NoCapacity, match=r"\$8 an hour; its B200 (costs \$8.01|has no listed)"):
        compute().rent(POD)
    assert "create" not in stand_in.calls
    compute(pod_gpu_name="B200,H200").rent(POD)
    assert (compute().rental(POD).gpu, compute().rental(POD).usd_per_hour) == ("H200", 8)


def test_the_tasks_host_is_the_endpoints_unless_it_is_set(job, compute, stand_in):
    job.complete(reply(STATUS))
    assert {path for path in stand_in.paths if "/status/" in path} == {f"/endpoints/status/{POD}"}
    compute(verda_tasks_url=f"{stand_in.url}/tasks/").poll(POD, "train")
    assert stand_in.paths[-2:] == [f"/tasks/status/{POD}", f"/tasks/result/{POD}"]


def test_the_exam_reaches_the_volume_only_after_training(job, compute, stand_in, tmp_path):
    look = "{ pwd; cat run/exam.json; } >run/results/$1.log 2>/dev/null"
    run_script(stand_in, job, f"mkdir -p run/results; {look}; exit 0")
    compute().poll(POD, "train")
    for phase, seen in (("train", []), ("exam", ["questions"])):
        assert compute().fetch(POD, f"results/{phase}.log", tmp_path / "got")
        folder, *rest = (tmp_path / "got").read_text().splitlines()
        assert folder.startswith(f"{job.environment['HOME']}/volume/") and rest == seen


def test_the_end_of_any_log_comes_home_as_text(job, compute, tmp_path):
    job.complete(reply(STATUS, ("results/train.log", b"x" * (20 << 20) + b"\xff\0end")))
    assert compute().poll(POD, "train").state == "done"
    compute().fetch(POD, "results/train.log", tmp_path / "got")
    assert (tmp_path / "got").read_text() == "x" * (LOG_BYTES - 5) + "\ufffd\0end"


def test_a_deployment_made_for_two_jobs_is_lost_and_released(job, compute, stand_in, tmp_path):
    path = tmp_path / "state" / POD / "ledger.json"
    ledger = json.loads(path.read_text())
    del ledger["is_one_job"]
    path.write_text(json.dumps(ledger))
    for pod in (compute().boot(POD), compute().poll(POD, "train"), compute().glance(POD, "exam")):
        assert pod.failure.stage == "examiner" and "earlier release" in pod.failure.message
    compute().release(POD)
    assert stand_in.deployments == {}


def test_verda_cannot_be_the_audit_compute():
    with pytest.raises(ValueError, match="audit_compute"):
        Settings(audit_compute="verda")
    assert Settings(compute="verda", pod_image_ref=IMAGE).audit_backend == "local"


def test_a_glance_downloads_nothing(job, compute, tmp_path):
    job.complete(reply(STATUS, INDEX))
    for look, has_arrived in ((compute().glance, False), (compute().poll, True)):
        assert look(POD, "train").state == "done"
        assert compute().fetch(POD, INDEX[0], tmp_path / "got") is has_arrived


def test_a_download_that_broke_off_is_made_again(job, compute, stand_in, tmp_path):
    job.complete(reply(STATUS, INDEX))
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
    assert compute().fetch(POD, INDEX[0], tmp_path / "got")
    assert (tmp_path / "got").read_bytes() == INDEX[1]
    assert not compute().fetch(POD, "../../ledger.json", tmp_path / "got")
    with pytest.raises(TooLarge):
        compute().fetch(POD, INDEX[0], tmp_path / "got", max_bytes=len(INDEX[1]) - 1)


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (reply(STATUS, ("../outside", b"data")), "not a file that"),
        (reply(STATUS, ("order.json", b"data")), "not a file that"),
        (reply(STATUS, ("checkpoint/checkpoint.shard00.safetensors", b"w")), "not a file that"),
        (reply(STATUS, (INDEX[0], b"w" * 1000)), "over 1,000 bytes"),
        (reply(STATUS, (INDEX[0], b"w" * 2000)), "too large for Verda"),
        (reply(STATUS)[:-1], "not the JSON"),
        (b'{"files": [["results/train.log", "\\ud800"]]}', "not the JSON"),
        (b"<html>\xff", "not the JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refused_reply_fails_for_good(job, compute, stand_in, monkeypatch, content, why):
    monkeypatch.setattr(jobs, "MAX_REPLY_BYTES", 1000)
    stand_in.max_bytes = 2000
    job.complete(content)
    for _ in range(2):
        assert why in compute().poll(POD, "train").failure.message
    assert stand_in.calls.count("result") == 1
    assert [path.name for path in stand_in.root.parent.glob(f"state/{POD}/mirror/*")] == ["inputs"]


@pytest.mark.parametrize("status", [b"{}", STATUS[1].replace(b"done", b"running")])
def test_a_reply_without_an_ending_is_lost(job, compute, status):
    job.complete(reply((STATUS[0], status)))
    assert compute().poll(POD, "train").failure.reason == "lost"


def test_an_outage_is_unknown_and_only_a_404_is_lost(job, compute, stand_in):
    for call, status in (("status", 500), ("token", 404)):
        stand_in.refuse = {call: (status, "server_error", "")}
        with pytest.raises(OperatorFault, match=str(status)):
            compute().poll(POD, "train")
    stand_in.refuse = {}
    stand_in.vanish(POD)
    assert compute().poll(POD, "train").failure.reason == "lost"
    assert compute().boot(POD).failure.reason == "lost"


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
    run_script(stand_in, job, 'echo "no disk for $1"; exit 9')
    message = compute().poll(POD, "train").failure.message
    assert message == "the bootstrap ended with 9 and left no result. no disk for train"
    assert job.process.returncode == 0
    assert "results/exam" not in job.reply.read_text()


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
