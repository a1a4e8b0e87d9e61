import pytest
import sr25519 as schnorrkel
from hypothesis import given, settings
from hypothesis import strategies as st

from prism_core.errors import PrismError
from prism_core.hotkeys import to_ss58
from prism_core.sr25519 import Keypair, verify
from tests.prism_core.vectors import each_case

SECRET = bytes(range(160, 192))
SECRET_HEX = SECRET.hex().encode()
KEYPAIR = Keypair(SECRET)


@each_case("leaves.json", "public_key")
def test_public_key_vectors(case, expected):
    hotkey = Keypair(bytes.fromhex(case["mini_secret"])).hotkey
    assert {"public_key": hotkey, "ss58": to_ss58(hotkey)} == expected


@each_case("leaves.json", "verify")
def test_verify_vectors(case, expected):
    message, signature = bytes.fromhex(case["message"]), bytes.fromhex(case["signature"])
    context = case["context"].encode()
    assert verify(case["public_key"], message, signature, context=context) is expected


@settings(max_examples=20)
@given(st.binary(min_size=32, max_size=32), st.binary(max_size=400))
def test_schnorrkel_and_we_accept_each_other(secret, message):
    ours, (public, private) = Keypair(secret), schnorrkel.pair_from_seed(secret)
    assert ours.hotkey == public.hex()
    assert schnorrkel.verify(ours.sign(message, context=b"substrate"), message, public)
    theirs = schnorrkel.sign((public, private), message)
    assert verify(ours.hotkey, message, theirs, context=b"substrate")


@settings(max_examples=30)
@given(st.integers(0, 511))
def test_a_flipped_bit_spoils_a_signature(bit):
    signature = bytearray(KEYPAIR.sign(b"message", context=b"test"))
    signature[bit // 8] ^= 1 << bit % 8
    assert not verify(KEYPAIR.hotkey, b"message", bytes(signature), context=b"test")


def test_a_stuck_random_source_repeats_no_nonce(monkeypatch):
    monkeypatch.setattr("secrets.token_bytes", bytes)
    splits = [(b"a", b"bc"), (b"ab", b"c"), (b"a", b"bd"), (b"b", b"bc")]
    commitments = {KEYPAIR.sign(message, context=context)[:32] for context, message in splits}
    assert len(commitments) == len(splits)


@pytest.mark.parametrize("identity", ["00" * 32, "00" * 31 + "80"])
def test_nothing_verifies_under_the_identity(identity):
    fits_any_message = bytes(63) + b"\x80"
    assert not verify(identity, b"message", fits_any_message, context=b"test")


@pytest.mark.parametrize("hotkey", ["", "not hex", "é" * 64, "ab" * 31, "ab" * 33, "01" * 32])
def test_a_malformed_key_is_false(hotkey):
    assert verify(hotkey, b"", KEYPAIR.sign(b"", context=b"test"), context=b"test") is False


@pytest.mark.parametrize("length", [0, 32, 63, 65])
def test_a_signature_of_another_length_is_false(length):
    signature = (KEYPAIR.sign(b"", context=b"test") + b"\0")[:length]
    assert verify(KEYPAIR.hotkey, b"", signature, context=b"test") is False


@pytest.mark.parametrize(
    "content",
    [SECRET, SECRET_HEX, b" 0X" + SECRET_HEX.upper(), b"\xef\xbb\xbf0x" + SECRET_HEX + b"\r\n"],
)
def test_key_file_spellings(content):
    assert Keypair.from_key_file(content).mini_secret == SECRET


def test_a_raw_key_keeps_bytes_that_look_like_whitespace():
    secret = b" " + SECRET[:30] + b"\n"
    assert Keypair.from_key_file(secret).mini_secret == secret


@pytest.mark.parametrize("content", [b"", SECRET + b"\n", SECRET_HEX[:-1], SECRET_HEX + b"\xff"])
def test_a_malformed_key_file_is_refused(content):
    with pytest.raises(PrismError, match=r"32 raw bytes or 64 hex digits$"):
        Keypair.from_key_file(content)


def test_a_secret_of_another_length_is_refused():
    with pytest.raises(PrismError, match="not 64"):
        Keypair(SECRET_HEX)


def test_generated_keys_differ():
    assert Keypair.generate().hotkey != Keypair.generate().hotkey


def test_repr_shows_only_the_public_key():
    assert repr(KEYPAIR) == f"Keypair(hotkey='{KEYPAIR.hotkey}')"
