"""No test here rents: the API only stores a key."""

import pytest
from sqlalchemy import event

from prism_core.errors import OperatorFault
from prism_core.lifecycle import TRAIN_SCRIPT
from prism_core.payer import LiumPayer, VerdaPayer
from tests.api.client import ADMIN, ARCHIVE, JSON, MINER, RIVAL, Client, as_json, refusal
from tests.api.test_intake import ID, NEW, adding, make_it_fail
from tests.api.test_runs import add_run
from tests.support.rows import spent

pytestmark = pytest.mark.slow

KEY, OTHER = ({"X-Lium-Api-Key": f"planted-{name}"} for name in ("first", "second"))
PAYER, OTHER_PAYER = (LiumPayer(api_key=f"planted-{name}") for name in ("first", "second"))
PAIR = {"X-Verda-Client-Id": "planted-id", "X-Verda-Client-Secret": "planted-secret"}
VERDA = {**PAIR, "X-Verda-Api-Key": "planted-key"}
BOTH = {"compute": "lium,verda", "pod_image_ref": f"pod@sha256:{'0' * 64}"}
NOWHERE = dict.fromkeys(("lium_url", "verda_url", "verda_tasks_url"), "http://127.0.0.1:1")


@pytest.fixture
def serve(make_platform, admin_tokens):
    def serve(**settings):
        defaults = {"compute": "lium", "intake_auth": "unsigned", "admin_tokens_file": admin_tokens}
        platform = make_platform(**{**NOWHERE, **defaults, **settings})
        return platform, Client(platform)

    return serve


def send(client, headers, body=ARCHIVE, key=MINER):
    return client.submit(body, headers={**client.signed(body, key=key), **headers})


def test_payer_headers_are_refused_in_order_and_leave_nothing(serve):
    platform, client = serve()
    for headers, code in [
        ({}, "missing_lium_api_key"),
        ({**KEY, **PAIR}, "missing_verda_credentials"),
        ({**KEY, "X-Compute-Provider": "verda"}, "missing_verda_credentials"),
        ({**KEY, **VERDA}, "ambiguous_compute_provider"),
        ({**KEY, "X-Compute-Provider": "other"}, "invalid_request"),
        ({"X-Lium-Api-Key": "planted key"}, "invalid_request"),
        (VERDA, "unsupported_compute_provider"),
    ]:
        response = send(client, headers)
        assert refusal(response) == (400, code)
        assert "planted" not in response.text
    assert (
        refusal(client.submit(as_json(image="x"), JSON, headers=PAIR))[1] == "miner_image_override"
    )
    assert refusal(client.submit(b"{", JSON, headers=PAIR))[1] == "missing_verda_credentials"
    _, two_gpus = serve(**BOTH, pod_gpu_count=2)
    assert "one GPU" in send(two_gpus, VERDA).json()["error"]
    assert (platform.vault.ids(), spent(platform.store)) == ([], {0})


def test_the_chosen_key_is_sealed_and_no_duplicate_or_refusal_adds_one(serve):
    platform, client = serve(**BOTH)
    assert send(client, {**KEY, **VERDA, "X-Compute-Provider": "Verda"}).status_code == 202
    assert send(client, OTHER).status_code == 200
    assert refusal(send(client, OTHER, key=RIVAL)) == (409, "duplicate_submission")
    assert refusal(send(client, {}, adding(NEW))) == (409, "submission_gated")
    assert platform.vault.ids() == [ID]
    assert platform.vault.get(ID) == VerdaPayer(
        client_id="planted-id", client_secret="planted-secret", inference_key="planted-key"
    )
    files = (path for path in platform.home.root.rglob("*") if path.is_file())
    assert [path for path in files if b"planted-" in path.read_bytes()] == []


def test_a_row_and_its_key_are_stored_together_or_not_at_all(serve, monkeypatch):
    platform, client = serve()
    put = platform.vault.put

    def refuse(*_):
        raise OperatorFault("the disk is full")

    def put_then_lose_the_commit(*arguments):
        put(*arguments)
        assert spent(platform.store) == {0}
        event.listen(platform.store._engine, "commit", refuse, once=True)

    for failing in (refuse, put_then_lose_the_commit):
        monkeypatch.setattr(platform.vault, "put", failing)
        assert send(client, KEY).status_code == 503
        assert platform.vault.ids() == []


def test_no_key_is_needed_or_kept_where_the_operator_pays(serve, tmp_path):
    platform, own = serve(compute="local")
    assert send(own, KEY).status_code == 202
    _, fallback = serve(allow_operator_lium=True, lium_api_key_file=tmp_path / "lium.key")
    assert send(fallback, {}, adding(NEW), RIVAL).status_code == 202
    assert platform.vault.ids() == []


def test_a_signed_retry_uses_the_stored_key_or_brings_another(serve):
    platform, client = serve()
    send(client, KEY)
    make_it_fail(platform, TRAIN_SCRIPT)
    assert client.ask(ID, "retry").status_code == 202
    assert platform.vault.get(ID) == PAYER

    run = add_run(platform, payer="miner", state="failed")
    make_it_fail(platform, TRAIN_SCRIPT)
    assert refusal(client.ask(ID, "retry", OTHER)) == (409, "pod_not_released")
    with platform.store.write() as tx:
        tx.runs.update(run.id, released_at_ms=1)
    assert client.ask(ID, "retry", OTHER).status_code == 202
    assert platform.vault.get(ID) == OTHER_PAYER

    make_it_fail(platform, TRAIN_SCRIPT)
    platform.vault.delete(ID)
    assert refusal(client.ask(ID, "retry", ADMIN, key=None)) == (400, "missing_lium_api_key")
    add_run(platform, state="harvested")  # only the review is left, which rents nothing
    assert client.ask(ID, "retry").status_code == 202


def test_an_unsigned_request_must_present_the_stored_key(serve):
    platform, client = serve()
    send(client, KEY)
    for ask in (
        lambda headers: client.ask(ID, "retry", headers, key=None),
        lambda headers: client.submit(headers={"X-Miner-Hotkey": MINER.hotkey, **headers}),
    ):
        make_it_fail(platform, TRAIN_SCRIPT)
        assert refusal(ask({})) == refusal(ask(OTHER)) == (403, "payer_mismatch")
        assert platform.vault.get(ID) == PAYER
        assert ask(KEY).status_code == 202
    assert refusal(client.ask(ID, "cancel", OTHER, key=None)) == (403, "payer_mismatch")
    assert client.ask(ID, "cancel", KEY, key=None).status_code == 202
    platform.vault.delete(ID)
    assert refusal(client.ask(ID, "cancel", KEY, key=None)) == (401, "missing_signature")
