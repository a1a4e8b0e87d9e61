from dataclasses import replace

import pytest

from prism_core.leaves import Leaf, sign_leaf, verify_leaf
from prism_core.outcome import NoScore, Reason, Score
from prism_core.sr25519 import Keypair, verify
from tests.prism_core.vectors import each_case, outcome_of

KEYPAIR = Keypair(bytes(range(32)))
MINER = "ab" * 32


@each_case("leaves.json", "leaf")
def test_leaf_vectors(case, expected):
    signature = bytes.fromhex(case["signature"])
    leaf = Leaf(case["miner_hotkey"], case["epoch"], outcome_of(case), signature)
    assert leaf.payload.hex() == expected["payload"]
    assert leaf.digest == expected["payload_digest"]
    assert leaf.encode().hex() == expected["leaf"]
    assert leaf.gateway_body() == expected["request"]
    assert verify_leaf(case["public_key"], leaf)


@each_case("leaves.json", "leaf")
def test_we_sign_the_message_that_the_gateway_checks(case, expected):
    leaf = sign_leaf(KEYPAIR, case["miner_hotkey"], case["epoch"], outcome_of(case))
    message = bytes.fromhex(expected["signing_message"])
    assert verify(KEYPAIR.hotkey, message, leaf.signature, context=b"base-sr25519-v1")


@pytest.mark.parametrize(
    "change",
    [
        {"hotkey": "cd" * 32},
        {"epoch": 8},
        {"outcome": Score(1)},
        {"outcome": NoScore(Reason.NOT_ATTEMPTED)},
    ],
)
def test_the_signature_covers_every_field(change):
    leaf = sign_leaf(KEYPAIR, MINER, 7, Score(0))
    assert verify_leaf(KEYPAIR.hotkey, leaf)
    assert not verify_leaf(KEYPAIR.hotkey, replace(leaf, **change))


def test_signing_again_keeps_the_digest():
    first, second = (sign_leaf(KEYPAIR, MINER, 7, Score(1)) for _ in range(2))
    assert first.signature != second.signature
    assert first.digest == second.digest


@pytest.mark.parametrize(
    ("hotkey", "epoch", "value", "cause"),
    [
        ("ab" * 31, 7, 1, "hotkey"),
        (MINER, -1, 1, "epoch"),
        (MINER, 2**64, 1, "epoch"),
        (MINER, 7, -1, "score"),
        (MINER, 7, 2**64, "score"),
    ],
)
def test_what_the_wire_cannot_carry_is_not_signed(hotkey, epoch, value, cause):
    with pytest.raises(ValueError, match=cause):
        sign_leaf(KEYPAIR, hotkey, epoch, Score(value))
