import threading

import pytest

from prism_core.errors import OperatorFault
from prism_core.payer import LiumPayer, VerdaPayer
from prism_resources import vault as module
from prism_resources.vault import Vault

LIUM = LiumPayer(api_key="planted-lium")
VERDA = VerdaPayer(client_id="planted-id", client_secret="planted-s", inference_key="planted-i")
KEY = bytes(range(32))


def open_vault(tmp_path, key=KEY):
    (tmp_path / "key").write_bytes(key)
    return Vault(tmp_path / "vault", key_file=tmp_path / "key", ttl_s=10)


@pytest.mark.parametrize("payer", [LIUM, VERDA])
def test_a_seal_is_private_and_outlives_its_process(tmp_path, payer):
    open_vault(tmp_path).put("a", payer)
    seal = tmp_path / "vault/a.seal"
    assert b"planted" not in seal.read_bytes()
    assert seal.stat().st_mode & 0o777 == 0o600
    assert open_vault(tmp_path, f"\ufeff{KEY.hex()}\r\n".encode()).get("a") == payer


def test_renewal_postpones_expiry_and_revives_nothing(tmp_path, monkeypatch):
    vault, now = open_vault(tmp_path), 0
    monkeypatch.setattr(module, "now_ms", lambda: now)
    vault.put("kept", LIUM)
    vault.put("left", LIUM)
    now = 9_000
    vault.renew("kept")
    now = 10_000
    vault.renew("left")
    vault.renew("unknown")
    assert (vault.get("kept"), vault.get("left"), vault.ids()) == (LIUM, None, ["kept", "left"])


def test_a_renewal_under_way_does_not_undo_a_deletion(tmp_path, monkeypatch):
    vault = open_vault(tmp_path)
    vault.put("a", LIUM)
    deleter = threading.Thread(target=open_vault(tmp_path).delete, args=["a"])

    def read_then_let_the_deleter_try(submission_id):
        deleter.start()
        deleter.join(0.05)
        return LIUM

    monkeypatch.setattr(vault, "get", read_then_let_the_deleter_try)
    vault.renew("a")
    deleter.join()
    assert vault.ids() == []


def test_a_seal_opens_only_whole_under_its_own_name_and_key(tmp_path):
    vault = open_vault(tmp_path)
    vault.put("a", LIUM)
    seal = (tmp_path / "vault/a.seal").read_bytes()
    with pytest.raises(OperatorFault, match="another key"):
        open_vault(tmp_path, bytes(32)).get("a")
    for name, data, cause in [
        ("b", seal, "damaged"),
        ("a", seal[:5], "damaged"),
        ("a", seal[:-1] + bytes([seal[-1] ^ 1]), "damaged"),
        ("a", b"\2" + seal[1:], "format"),
    ]:
        (tmp_path / f"vault/{name}.seal").write_bytes(data)
        with pytest.raises(OperatorFault, match=cause):
            vault.get(name)


@pytest.mark.parametrize("key", [b"", b"ab" * 31, b"zz" * 32])
def test_a_malformed_key_file_is_refused(tmp_path, key):
    with pytest.raises(OperatorFault, match="32 raw bytes or 64 hex"):
        open_vault(tmp_path, key)


def test_a_failed_write_is_a_fault(tmp_path):
    (tmp_path / "vault").touch()
    with pytest.raises(OperatorFault, match="cannot write"):
        open_vault(tmp_path).put("a", LIUM)
