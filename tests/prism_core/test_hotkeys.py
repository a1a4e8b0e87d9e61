import pytest
from hypothesis import given
from hypothesis import strategies as st

from prism_core.errors import Refusal
from prism_core.hotkeys import parse_hotkey, to_ss58

ALICE = "d43593c715fdd31c61141abd04a99fd6822c8558854ccde39a5684e7a56da27d"
ALICE_SS58 = "5GrwvaEF5zXb26Fz9rcQpDWS57CtERHpNehXCPcNoHGKutQY"
ALICE_ON_POLKADOT = "15oF4uVJwmo4TdGW7VfQxNLavjCXviqxT9S1MgbjMNHr6Sp5"


@pytest.mark.parametrize(
    "text", [ALICE, ALICE.upper(), f"0x{ALICE}", f" 0X{ALICE}\r\n", ALICE_SS58, f"\t{ALICE_SS58} "]
)
def test_every_spelling_gives_one_hotkey(text):
    assert parse_hotkey(text) == ALICE


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "neither"),
        (ALICE[:-1], "63 hex digits"),
        (ALICE + "00", "66 hex digits"),
        (ALICE[:-1] + "g", "neither"),
        (f"{ALICE[:32]} {ALICE[32:]}", "neither"),
        (ALICE_SS58[:-1], "neither"),
        (ALICE_SS58[:-1] + "Z", "checksum"),
        (ALICE_SS58[:-1] + "0", "character"),
        (ALICE_SS58[:-1] + "é", "character"),
        (ALICE_ON_POLKADOT, "prefix 42"),
        ("0" * 64, "all-zero"),
        (to_ss58("0" * 64), "all-zero"),
    ],
)
def test_a_refusal_names_its_cause(text, cause):
    with pytest.raises(Refusal, match=cause) as refused:
        parse_hotkey(text)
    assert (refused.value.code, refused.value.status) == ("invalid_request", 400)


@given(st.binary(min_size=32, max_size=32).filter(any))
def test_ss58_round_trips(key):
    assert parse_hotkey(to_ss58(key.hex())) == key.hex()


@given(st.integers(0, 47), st.characters())
def test_a_typo_is_refused_rather_than_read_as_another_key(position, character):
    typed = ALICE_SS58[:position] + character + ALICE_SS58[position + 1 :]
    if typed != ALICE_SS58:
        with pytest.raises(Refusal):
            parse_hotkey(typed)
