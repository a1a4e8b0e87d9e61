"""The Lium backend against the stand-in. Training on it is in the conformance suite."""

import logging
import re
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.protocol.report import Failure, Status
from prism_core.errors import OperatorFault
from prism_core.payer import LiumPayer
from prism_resources.compute import NoCapacity, RentRefused, TooLarge
from prism_resources.compute.lium import LiumCompute, backend, ledger, renting
from prism_resources.settings import Settings
from tests.fakes.lium import HANG_UP, KEY, PUBLIC_TEMPLATE, RENT, error, host, lium  # noqa: F401
from tests.support.sshd import write_key

POD, OTHER = "prism-abc-1", "prism-abc-2"
IMAGE = f"example.invalid/prism/pod@sha256:{'ab' * 32}"


@pytest.fixture
def cloud(lium):  # noqa: F811
    lium.boots = False
    return lium


@pytest.fixture
def make(cloud, tmp_path):
    """A fresh backend on the one ledger, as each process has."""
    key_file = write_key(tmp_path / "ssh.key")

    def make(key=KEY, **changes):
        settings = Settings(**cloud.settings(), **changes)
        return LiumCompute(settings, tmp_path / "state", LiumPayer(api_key=key), key_file)

    return make


def sent(cloud):
    return [call for call in cloud.calls if call[0].endswith("/rent")]


def boot(cloud, compute):
    cloud.boots = True
    compute.rent(POD)
    for _ in range(5):
        if (state := compute.boot(POD)).state != "running":
            break
    return state


def next_host(cloud, make):
    make("another-miner").rent(OTHER)
    return cloud.pod(OTHER).executor["id"]


def test_one_card_of_a_wide_host_is_rented_once(cloud, make):
    cloud.executors = [host("whole", price=1, min_gpu_count_for_rental=None), host("split")]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda compute: compute.rent(POD), [make(), make(), make()]))
    [pod] = cloud.rents
    assert (pod.executor["id"], pod.gpu_count) == ("split", 1)
    assert pod.body["termination_hours"] == Settings().recipe.pod_lifetime_hours_cap
    assert pod.body["enable_backups"] is False
    assert (make().pods(), make("another-miner").pods()) == ([POD], [])
    make().release(POD)
    rental = make().rental(POD)
    assert (cloud.pods(), rental.provider_pod_id, rental.usd_per_hour) == ([], pod.id, 5.5)


def test_refused_splits_never_become_whole_hosts_nor_hide_a_fourth_offer(cloud, make):
    cloud.executors = [host(f"host-{n}") for n in range(4)]
    cloud.fail(RENT, error(400, message="Provider doesn't allow GPU splitting"), times=3)
    with pytest.raises(NoCapacity):
        make().rent(POD)
    assert [body["gpu_count"] for _, body, _ in sent(cloud)] == [1, 1, 1]
    make().rent(POD)
    assert cloud.pod(POD).executor["id"] == "host-3"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("knob", "value", "told"),
    [
        ("splits", False, "bills 8 GPUs"),
        ("cards", ["NVIDIA B200"] * 2, "shows NVIDIA B200, NVIDIA B200"),
        ("cards", ["NVIDIA GB200"], "shows NVIDIA GB200"),
    ],
)
def test_a_pod_with_other_cards_fails_and_its_host_is_skipped(cloud, make, knob, value, told):
    setattr(cloud, knob, value)
    assert told in boot(cloud, make()).failure.message
    assert make().rental(POD).gpu_count == cloud.pod(POD).gpu_count
    make().release(POD)
    assert next_host(cloud, make) == "host-1"


@pytest.mark.parametrize("status", [HANG_UP, 429, 502])
def test_a_pod_whose_answer_was_lost_is_adopted(cloud, make, status):
    cloud.fail(RENT, error(status), done=True)
    make().rent(POD)
    assert (len(sent(cloud)), make().rental(POD).provider_pod_id) == (1, cloud.pod(POD).id)


def test_an_unlisted_pod_is_found_by_the_same_request(cloud, make):
    cloud.unlisted_s = 600
    cloud.lose_rent_answer()
    make().rent(POD)
    first, second = sent(cloud)
    assert (first, cloud.pods()) == (second, [POD])
    assert make().boot(POD).state == "running"
    make().release(POD)
    assert cloud.pods() == []


@pytest.mark.parametrize(
    ("route", "answer"),
    [
        ("GET /pods", error(503)),
        ("GET /pods", (200, "<html>", {})),
        ("GET /version", (200, {"features": []}, {})),
        (RENT, error(409, "idempotency_in_progress")),
        (RENT, error(409, "idempotency_outcome_unknown", Idempotent_Replayed="true")),
        (RENT, error(409, "rentals_paused")),
        (RENT, error(500, Idempotent_Replayed="true")),
    ],
)
def test_nothing_else_is_rented_while_an_outcome_is_unknown(cloud, make, route, answer):
    cloud.unlisted_s = 600
    cloud.rate_limit(rents_anyway=True)
    with pytest.raises(NoCapacity):
        make().rent(POD)
    cloud.fail(route, answer)
    with pytest.raises(OperatorFault):
        make().rent(POD)
    make(max_price_per_gpu_hour=7).rent(POD)
    assert (cloud.pods(), len({once for _, _, once in sent(cloud)})) == ([POD], 1)


@pytest.mark.parametrize(
    ("unlisted_s", "answer"),
    [
        (600, error(409, "price_changed", Idempotent_Replayed="true")),
        (0, error(409, "price_changed")),
        (0, error(500, Idempotent_Replayed="true")),
    ],
)
def test_the_next_offer_is_tried_once_no_pod_can_exist(
    cloud, make, monkeypatch, unlisted_s, answer
):
    monkeypatch.setattr(renting, "UNLISTED_S", unlisted_s)
    cloud.fail(RENT, error(HANG_UP))
    cloud.fail(RENT, answer)
    make().rent(POD)
    assert [pod.executor["id"] for pod in cloud.rents] == ["host-1"]


def test_a_crash_in_mid_call_leaves_a_pod_that_release_waits_for(cloud, make, monkeypatch):
    cloud.unlisted_s = 600
    compute = make()
    rent = compute._client.rent

    def crash(*arguments):
        rent(*arguments)
        raise SystemExit

    monkeypatch.setattr(compute._client, "rent", crash)
    monkeypatch.setattr(renting, "RELEASE_WAIT_S", 0)
    with pytest.raises(SystemExit):
        compute.rent(POD)
    with pytest.raises(OperatorFault, match="not yet confirmed"):
        make().release(POD)
    cloud.pod(POD).listed_at = 0
    monkeypatch.setattr(renting, "RELEASE_WAIT_S", 600)
    make().release(POD)
    assert (cloud.pods(), make().rental(POD).usd_per_hour) == ([], 5.5)


def test_release_deletes_every_pod_of_the_name_and_believes_only_the_listing(cloud, make):
    for name in (POD, OTHER, "prism-abc-3"):
        make().rent(name)
    cloud.pod(OTHER).name = POD
    cloud.fail("GET /pods", error(500))
    with pytest.raises(OperatorFault):
        make().release(POD)
    cloud.fail("DELETE .*", (200, {}, {}), times=2)
    make().release(POD)
    assert cloud.pods() == ["prism-abc-3"]


def test_a_stray_with_any_name_is_deleted_and_leaves_no_file_outside(cloud, make, tmp_path):
    make().rent(POD)
    name = cloud.pod(POD).name = "prism-/../../../x"
    assert make().pods() == [name]
    make().release(name)
    assert cloud.pods() == []
    assert sorted(path.name for path in tmp_path.iterdir()) == ["lium", "ssh.key", "state"]


def test_sold_out_says_so(cloud, make):
    cloud.executors.append(host("unpriced", price=None))
    with pytest.raises(NoCapacity) as raised:
        make(max_price_per_gpu_hour=2.5).rent(POD)
    assert str(raised.value) == (
        "B200s are currently out of capacity on Lium; this job is queued until an offer appears."
    )
    assert (raised.value.rate_limited, make().rental(POD)) == (False, None)


@pytest.mark.parametrize(
    ("answer", "wait_s"),
    [
        (error(429, message="try again in 9 seconds", Retry_After="17"), 17),
        (error(429, Retry_After="Thu, 01 Jan 2015 00:00:00 GMT"), 0),
        ((429, {"detail": "Try again in 41 seconds"}, {}), 41),
        ((429, "try again in 99999 seconds", {}), 7200),
    ],
)
def test_a_429_gives_its_wait_and_no_other_offer_is_tried(cloud, make, answer, wait_s):
    cloud.fail(RENT, answer)
    with pytest.raises(NoCapacity) as raised:
        make().rent(POD)
    assert (raised.value.retry_after_s, raised.value.rate_limited) == (wait_s, True)
    assert len(sent(cloud)) == 1


@pytest.mark.parametrize(
    ("route", "answer", "kind"),
    [
        ("GET /pods", error(401, KEY, f"bad key {KEY}"), RentRefused),
        (RENT, error(402, "API_KEY_BUDGET_EXCEEDED", "." * 365 + KEY), RentRefused),
        (RENT, (403, f"insufficient_balance for {KEY}", {}), RentRefused),
        ("GET /pods", (200, [{"token": KEY}], {}), OperatorFault),
        ("GET /executors", error(500, message=f"401 429 {KEY}"), OperatorFault),
        ("GET /executors", error(307, Location="/api/executors"), OperatorFault),
    ],
)
def test_errors_go_by_status_and_never_hold_the_key(cloud, make, caplog, route, answer, kind):
    caplog.set_level(logging.DEBUG)
    cloud.fail(route, answer)
    with pytest.raises(kind) as raised:
        make().rent(POD)
    told = "".join(traceback.format_exception(raised.value)) + repr(raised.value.__context__)
    assert KEY[:8] not in told + caplog.text
    assert cloud.pods() == []


def test_a_key_that_no_header_can_hold_is_refused_unsent(cloud, make):
    with pytest.raises(RentRefused, match="printable ASCII"):
        make("k\u00e9y\r\n").rent(POD)
    assert cloud.calls == []


def test_a_refused_key_confirms_a_release_only_if_it_never_rented(cloud, make):
    cloud.fail("GET /pods", error(401, KEY, "bad key"), times=2)
    with pytest.raises(RentRefused):
        make().rent(POD)
    make().release(POD)

    make().rent(POD)
    cloud.fail(".*", error(401, KEY, "revoked"))
    with pytest.raises(OperatorFault, match="401"):
        make().release(POD)
    assert cloud.pods() == [POD]


def test_the_ledger_holds_no_key_and_refuses_another_format(cloud, make, tmp_path):
    cloud.executors = [host("a", f"B200 {KEY}")]
    make().rent(POD)
    path = tmp_path / "state" / "pods" / f"{POD}.json"
    assert KEY not in path.read_text() + repr(vars(make()._client))
    path.write_text(path.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(OperatorFault, match="format 1"):
        make().rent(POD)


def test_a_template_is_made_once_and_a_namesake_is_not_believed(cloud, make):
    name = "prism-recipe-v10-digest-abababababab-tagged-cred-12345678"
    cloud.templates[KEY].append({"id": "own", "name": name, "docker_image": IMAGE.split("@")[0]})
    for pod_id in (POD, OTHER):
        make(pod_image_ref=IMAGE, pod_docker_credential_id="123456789").rent(pod_id)
    _, made = cloud.templates[KEY]
    assert (made["name"], f"{made['docker_image']}@{made['docker_image_digest']}") == (name, IMAGE)
    assert [pod.body["template_id"] for pod in cloud.rents] == [made["id"]] * 2
    assert (make().rental(POD).image, len(cloud.ssh_keys[KEY])) == (IMAGE, 1)


def test_a_template_is_matched_by_its_digest(cloud, make):
    repository, digest = IMAGE.split("@")
    cloud.templates[KEY].append({"id": "new"})
    rows = [
        {"id": name, "docker_image": repository, "docker_image_digest": each}
        for name, each in [("old", "sha256:00"), ("new", digest)]
    ]
    cloud.fail("GET /templates", (200, rows, {}))
    make(pod_image_ref=IMAGE).rent(POD)
    assert cloud.pod(POD).body["template_id"] == "new"


@pytest.mark.parametrize("route", ["POST /templates", RENT])
def test_the_public_template_stands_in_and_is_recorded(cloud, make, route):
    cloud.fail(route, error(400, message="no permission to rent this template"))
    make(pod_image_ref=IMAGE).rent(POD)
    assert cloud.pod(POD).body["template_id"] == PUBLIC_TEMPLATE
    assert make().rental(POD).image == f"lium-template:{PUBLIC_TEMPLATE}"


def test_an_account_that_may_rent_no_template_is_refused(cloud, make):
    cloud.forbidden_templates.add(PUBLIC_TEMPLATE)
    with pytest.raises(RentRefused, match="template"):
        make().rent(POD)


@pytest.mark.parametrize("told", ["FAILED: .*host went away", "no such pod", "no boot in"])
def test_a_failed_boot_keeps_everyone_off_its_host_for_a_day(cloud, make, monkeypatch, told):
    monkeypatch.setattr(renting, "UNLISTED_S", 0)
    make().rent(POD)
    assert make().boot(POD).state == "running"
    if told == "no boot in":
        monkeypatch.setattr(backend, "BOOT_LIMIT_S", 0)
    else:
        cloud.kill(POD, vanish=told == "no such pod")
    failure = make().boot(POD).failure
    assert re.search(told, failure.message)
    assert (make().boot(POD).failure, next_host(cloud, make)) == (failure, "host-1")
    monkeypatch.setattr(ledger, "now_ms", lambda: (time.time() + 24 * 3600 + 1) * 1000)
    make().rent("prism-abc-3")
    assert cloud.rents[-1].executor["id"] == "host-0"


@pytest.mark.slow
def test_a_host_that_holds_no_jail_is_skipped(cloud, make, tmp_path):
    assert boot(cloud, make()).state == "done"
    results = cloud.pod(POD).folder / "prism-pods" / "pods" / POD / "run" / "results"
    results.mkdir(parents=True)
    failure = Failure(stage="jail", reason="no_jail", message="no namespaces")
    status = Status(state="failed", detail="", heartbeat_ms=1, failure=failure)
    status.write(results / "train.status.json")
    assert make().poll(POD, "train").failure == failure
    with pytest.raises(TooLarge):
        make().fetch(POD, "results/train.status.json", tmp_path / "got", max_bytes=1)
    assert next_host(cloud, make) == "host-1"


@pytest.mark.slow
@pytest.mark.parametrize("vanish", [False, True])
def test_a_pod_out_of_reach_is_lost_only_once_lium_says_so(cloud, make, tmp_path, vanish):
    assert boot(cloud, make()).state == "done"
    calls = [lambda: make().poll(POD, "train"), lambda: make().fetch(POD, "a", tmp_path / "a")]
    cloud.pod(POD).sshd.stop(kill_sessions=False)
    for call in calls:
        with pytest.raises(OperatorFault):
            call()
    cloud.kill(POD, vanish=vanish)
    for call, status in zip(calls, (401, 429), strict=True):
        cloud.fail("GET /pods", error(status))
        with pytest.raises(OperatorFault):
            call()
    assert (calls[0]().failure.reason, calls[1]()) == ("lost", False)


@pytest.mark.parametrize(
    ("command", "address"),
    [
        ("ssh root@pod.invalid", ("root", "pod.invalid", 22)),
        ("ssh root@127.0.0.1 -p 2200", ("root", "127.0.0.1", 2200)),
        ("ssh root@127.0.0.1 -p 70000", None),
        ("ssh root@127.0.0.1; true", None),
    ],
)
def test_the_ssh_command_is_only_parsed(command, address):
    assert backend._address(backend.LiumPod(id="a", ssh_connect_cmd=command)) == address
