"""The kit signs as the same hotkey as the Bittensor SDK, for each form of file that it loads."""

import json
import sys

import pytest

from prism_cli.miner.keys import signing_key
from prism_core.errors import PrismError

pytestmark = pytest.mark.slow


def only(*names):
    return lambda fields: json.dumps({name: fields[name] for name in names})


def changed(**changes):
    return lambda fields: json.dumps(fields | changes)


FORMS = {
    "as written": json.dumps,
    "seed alone": only("secretSeed"),
    "private key alone": only("privateKey"),
    "no 0x": lambda fields: json.dumps(fields).replace('"0x', '"'),
    "upper case": lambda fields: json.dumps({"secretSeed": fields["secretSeed"][2:].upper()}),
    "seed as private key": lambda fields: json.dumps({"privateKey": fields["secretSeed"]}),
    "private key as seed": lambda fields: json.dumps({"secretSeed": fields["privateKey"]}),
    "nulls": changed(privateKey=None, secretPhrase=None, cryptoType=None),
    "type as text": changed(cryptoType="1"),
    "type by name": changed(cryptoType="sr25519"),
    "CRLF": lambda fields: json.dumps(fields, indent=2).replace("\n", "\r\n"),
    "bare seed": lambda fields: fields["secretSeed"] + "\r\n",
    "bare private key": lambda fields: fields["privateKey"][2:],
}
PHRASES = {
    "bare phrase": lambda fields: fields["secretPhrase"] + "\n",
    "phrase alone": only("secretPhrase"),
    "phrase and address": only("secretPhrase", "ss58Address"),
    "phrase before seed": changed(ss58Address=None, secretSeed="01" * 32),
}


@pytest.fixture
def file(tmp_path):
    from bittensor.wallet import Wallet

    Wallet(name="cold", hotkey="hot", path=str(tmp_path)).create_new_hotkey(suppress=True)
    return tmp_path / "cold/hotkeys/hot"


def read(file):
    return signing_key(file.parents[2], "cold", "hot", None)


@pytest.mark.parametrize("form", FORMS | PHRASES)
def test_the_kit_signs_as_the_sdk_does(file, form, monkeypatch):
    from bittensor.keyfiles import Keyfile

    file.write_bytes((text := (FORMS | PHRASES)[form](json.loads(file.read_text()))).encode())
    theirs = Keyfile(file).get_keypair()
    if form in FORMS:
        monkeypatch.setitem(sys.modules, "bittensor", None)
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        file.write_bytes(text.encode(encoding))
        for ours in (read(file), signing_key(file.parent, "", "", file)):
            assert theirs.verify(b"a", ours.sign(b"a", context=b"substrate"))


@pytest.mark.parametrize("form", [*PHRASES.values(), lambda _: "$NACL..."])
def test_the_base_install_names_the_extra_that_it_lacks(file, form, monkeypatch):
    file.write_text(form(json.loads(file.read_text())))
    monkeypatch.setitem(sys.modules, "bittensor", None)
    with pytest.raises(PrismError, match=r"install PRISM with its \[chain\] extra"):
        read(file)


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        (only("ss58Address", "publicKey"), "no secret"),
        (changed(cryptoType="0"), "not an sr25519"),
        (changed(ss58Address="5" * 48), "`ss58Address`"),
        (lambda fields: "hunter " + fields["secretPhrase"].partition(" ")[2], "phrase"),
        (lambda _: '{"encoded": "hunter", "encoding": {}}', "btcli"),
        (lambda _: "hunter2", "not a key file"),
    ],
)
def test_an_unfit_file_is_refused_and_never_quoted(file, form, cause):
    file.write_text(form(json.loads(file.read_text())))
    with pytest.raises(PrismError, match=cause) as caught:
        read(file)
    assert "hunter" not in str(caught.value)
