import base64
import time
from dataclasses import replace

import pytest

from prism_core.errors import OperatorFault
from prism_core.hotkeys import to_ss58
from prism_core.intake import DEV_PIN_ID, MAX_BODY_BYTES, new_files_patch, write_zip
from prism_core.intake.limits import MAX_INFLATED_BYTES, MAX_PATCH_BYTES
from prism_core.lifecycle import IN_EXAM, TRAIN_SCRIPT
from prism_resources.store import slots
from prism_services.runs.steps import fail
from tests.api.client import ARCHIVE, JSON, MINER, PATH, RIVAL, ZIP, Client, as_json, refusal
from tests.prism_core.intake.samples import BUNDLE, ENTRY, MEMBERS, PATCH, TOML, zipped
from tests.support.rows import spent

ID = BUNDLE.submission_id
SOURCES = {"automodel_base": DEV_PIN_ID, "automodel_patch": PATCH.decode(), "prism_toml": TOML}
INIT = "nemo_automodel/__init__.py"
CONFLICT = f"diff --git a/{INIT} b/{INIT}\n--- a/{INIT}\n+++ b/{INIT}\n@@ -1 +1 @@\n-no\n+yes\n"
NEW = new_files_patch({"extra": "text\n"})
BINARY = b"diff --git a/x b/x\nnew file mode 100644\nGIT binary patch\nliteral 0\nHcmV?d00001\n"


def archive(**changes):
    return write_zip(replace(BUNDLE, **changes))


def adding(section):
    return archive(patch=PATCH + section)


def stored(client):
    return client.get(f"{PATH}/{ID}").json()["submission"]


def make_it_fail(platform, fault):
    with platform.store.write() as tx:
        fail(tx, tx.submissions.get(ID), fault, "it crashed")


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (ARCHIVE, ZIP),
        (ARCHIVE, "Application/X-Zip-Compressed"),
        (as_json(**SOURCES), JSON),
        (as_json(zip_base64=base64.b64encode(ARCHIVE).decode()), "text/plain"),
    ],
    ids=["zip", "windows zip", "json", "zip in json"],
)
def test_every_form_stores_the_same_submission(client, platform, body, kind):
    response = client.submit(body, kind)
    assert (response.status_code, response.json()["status"]) == (202, "accepted")
    with platform.store.read() as tx:
        assert tx.submissions.bundle(response.json()["submission_id"]) == BUNDLE
        assert tx.slots.get(MINER.hotkey).submission_id == ID


def test_an_ss58_address_is_the_same_miner(client):
    client.submit(as_json(**SOURCES, miner_hotkey=to_ss58(MINER.hotkey), label="é"), JSON)
    assert (stored(client)["miner_hotkey"], stored(client)["label"]) == (MINER.hotkey, "é")


def test_an_unsigned_request_is_refused_by_default(client, platform):
    response = client.submit(headers={"X-Miner-Hotkey": MINER.hotkey})
    assert (refusal(response), spent(platform.store)) == ((401, "missing_signature"), {0})


def test_unsigned_mode_takes_a_named_hotkey_but_no_bad_signature(make_platform):
    client = Client(make_platform(intake_auth="unsigned"))
    assert refusal(client.submit(headers={})) == (400, "invalid_submission")
    assert refusal(client.submit(headers=client.signed(b"other"))) == (401, "invalid_signature")
    assert client.submit(headers={"X-Miner-Hotkey": MINER.hotkey}).status_code == 202


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"body": b"other"}, "invalid_signature"),
        ({"path": "/v1/other"}, "invalid_signature"),
        ({"receiver": RIVAL.hotkey}, "wrong_receiver"),
        ({"now_ns": time.time_ns() - 3600 * 10**9}, "stale_signature"),
    ],
)
def test_a_signature_for_something_else_is_refused(client, platform, changes, code):
    assert refusal(client.submit(headers=client.signed(**changes))) == (401, code)
    assert spent(platform.store) == {0}


def test_a_signature_works_once(client):
    headers = client.signed()
    assert client.submit(headers=headers).status_code == 202
    assert refusal(client.submit(headers=headers)) == (401, "replayed_request")


def test_nobody_can_sign_for_another_hotkey(client, platform):
    headers = {**client.signed(key=RIVAL), "X-Miner-Hotkey": MINER.hotkey}
    for response in (
        client.submit(headers=headers),
        client.submit(as_json(**SOURCES), JSON, key=RIVAL),
    ):
        assert refusal(response) == (403, "hotkey_mismatch")
    assert spent(platform.store) == {0}


def test_only_members_may_submit(make_platform):
    platform = make_platform(dev_open_registration=False)
    platform.chain.register(MINER.hotkey)
    platform.chain.advance()
    client = Client(platform)
    assert refusal(client.submit(key=RIVAL)) == (403, "hotkey_not_in_metagraph")
    assert spent(platform.store) == {0}
    assert client.submit().status_code == 202


def test_a_hotkey_has_one_slot(client, platform):
    client.submit()
    assert refusal(client.submit(adding(NEW))) == (409, "submission_gated")
    assert spent(platform.store) == {1}


def test_the_same_patch_again_changes_nothing(client, platform):
    first, second = client.submit().json(), client.submit()
    assert (second.status_code, second.json()) == (200, {**first, "status": "already-queued"})
    assert spent(platform.store) == {1}


def test_known_bytes_from_another_hotkey_are_refused(client, platform):
    client.submit()
    assert refusal(client.submit(key=RIVAL)) == (409, "duplicate_submission")
    assert spent(platform.store) == {1}


def test_a_failed_submission_can_be_sent_again_with_a_mended_manifest(client, platform):
    client.submit()
    make_it_fail(platform, TRAIN_SCRIPT)
    response = client.submit(archive(prism_toml=TOML + "# mended\n"))
    assert (response.status_code, response.json()["status"]) == (202, "queued")
    with platform.store.read() as tx:
        row = tx.submissions.get(ID)
        assert (row.status, row.attempt, row.outcome, row.error_detail) == ("queued", 2, None, None)
        assert tx.submissions.bundle(ID).prism_toml.endswith("# mended\n")
        assert tx.slots.get(MINER.hotkey).state == "registered"


def test_a_blocked_slot_closes_after_its_window(client, platform, monkeypatch):
    client.submit()
    monkeypatch.setattr(slots, "now_ms", lambda: int(time.time() - 31 * 60) * 1000)
    make_it_fail(platform, IN_EXAM)
    assert refusal(client.submit()) == (409, "submission_gated")


BAD_ZIPS = {
    "conflict": (lambda: adding(CONFLICT.encode()), "patch", "apply"),
    "path escape": (lambda: adding(NEW.replace(b"extra", b"../extra")), "zip", "../extra"),
    "member escape": (lambda: zipped({**MEMBERS, "../x": ""}), "zip", "outside"),
    "symlink": (lambda: adding(NEW.replace(b"100644", b"120000")), "patch", "symlink"),
    "binary": (lambda: adding(BINARY), "patch", "binary"),
    "large patch": (
        lambda: adding(new_files_patch({"x": "x" * MAX_PATCH_BYTES})),
        "patch",
        f"{MAX_PATCH_BYTES:,}",
    ),
    "bomb": (lambda: zipped({**MEMBERS, "x": bytes(MAX_INFLATED_BYTES)}), "zip", "inflates"),
    "truncated": (lambda: ARCHIVE[:-30], "zip", "truncated"),
    "legacy": (lambda: zipped({"architecture.py": ENTRY}), "unsupported_layout", "1.x"),
    "missing entry": (lambda: archive(prism_toml='entry = "gone.py"'), "patch", "gone.py"),
    "entry without train": (
        lambda: archive(patch=PATCH.replace(b"def train", b"def fit")),
        "patch",
        "train(model, ctx)",
    ),
    "other pin": (lambda: archive(pin_id="automodel@v0"), "pin", DEV_PIN_ID),
}
BAD_JSON = {
    "not json": (b"{", "invalid_submission"),
    "no hotkey": (b"{}", "invalid_submission"),
    "bad hotkey": (as_json(**SOURCES, miner_hotkey="abc"), "invalid_request"),
    "no sources": (as_json(), "invalid_request"),
    "legacy": (as_json(architecture_py="", training_py=""), "unsupported_layout"),
    "image": (as_json(**SOURCES, image="mine"), "miner_image_override"),
    "base64": (as_json(zip_base64="!"), "zip"),
    "surrogate": (as_json(**SOURCES, label="\ud800"), "invalid_submission"),
}


@pytest.mark.parametrize("case", BAD_ZIPS)
def test_a_bad_zip_is_explained_and_spends_nothing(client, platform, case):
    make, code, cause = BAD_ZIPS[case]
    response = client.submit(make())
    assert (refusal(response), spent(platform.store)) == ((400, code), {0})
    assert cause in response.json()["error"]


@pytest.mark.parametrize("case", BAD_JSON)
def test_bad_json_is_refused_and_spends_nothing(client, platform, case):
    body, code = BAD_JSON[case]
    assert (refusal(client.submit(body, JSON)), spent(platform.store)) == ((400, code), {0})


@pytest.mark.parametrize("declared", [True, False])
def test_an_oversize_body_is_refused_and_spends_nothing(client, platform, declared):
    body = bytes(MAX_BODY_BYTES + 1)
    response = client.submit(body if declared else iter([body]), headers=client.signed(body))
    assert ("content-length" in response.request.headers) == declared
    assert (refusal(response), spent(platform.store)) == ((413, "payload_too_large"), {0})


def test_an_altered_pin_is_the_operators_fault(client, platform):
    platform.pin.verify()
    (platform.pin.root / "planted.py").write_text("")
    response = client.submit()
    assert (refusal(response), spent(platform.store)) == ((503, "pin"), {0})
    assert str(platform.home.root) not in response.text


def test_an_unreadable_chain_is_a_503_that_keeps_its_cause_private(client, platform, monkeypatch):
    def unreadable():
        raise OperatorFault("no answer from the private node")

    monkeypatch.setattr(platform.chain, "metagraph", unreadable)
    response = client.submit()
    assert (refusal(response), spent(platform.store)) == ((503, "metagraph_unavailable"), {0})
    assert "private node" not in response.text
