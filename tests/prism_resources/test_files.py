import os

import pytest

from prism_core.sr25519 import Keypair
from prism_resources.files import atomic_path, read_secret


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_a_secret_is_read_however_an_editor_saved_it(tmp_path, codec):
    (tmp_path / "token").write_bytes(saved := ("ab" * 32 + "\r\n").encode(codec))
    assert read_secret(tmp_path / "token").get_secret_value() == "ab" * 32
    assert Keypair.from_key_file(saved).hotkey == Keypair(b"\xab" * 32).hotkey


def test_all_of_a_folder_is_synced_before_it_appears_and_its_name_after(tmp_path, monkeypatch):
    synced, final = [], tmp_path / "final"
    monkeypatch.setattr(
        os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, final.exists()))
    )
    with atomic_path(final) as partial:
        (partial / "inner").mkdir(parents=True)
        (partial / "inner/file").touch()
    before = [(path.stat().st_ino, False) for path in (final, *final.rglob("*"))]
    assert sorted(synced[:-1]) == sorted(before) and synced[-1] == (tmp_path.stat().st_ino, True)
