import hashlib

import pytest
import sr25519 as schnorrkel
from hypothesis import given, settings
from hypothesis import strategies as st

from prism_core.errors import Refusal
from prism_core.hotkeys import parse_hotkey, to_ss58
from prism_core.request_auth import SignedRequest, is_signed, sign_request, verify_request
from prism_core.sr25519 import Keypair

NOW_NS = 1_700_000_000_000_000_000
SECOND_NS = 10**9
PATH = "/v1/submissions"
LATIN_1 = bytes(range(256)).decode("latin-1")  # all that a header can hold
ALICE = "5GrwvaEF5zXb26Fz9rcQpDWS57CtERHpNehXCPcNoHGKutQY"
BOB = "5FHneW46xGXgs5mUiveU4sbTyGBzmstUspZC92UhjJM694ty"
RECEIVER = parse_hotkey(BOB)
MINER = Keypair(bytes(range(32)))
FROM_THE_SDK = {
    "X-Bittensor-Version": "1",
    "X-Bittensor-Hotkey": ALICE,
    "X-Bittensor-Receiver": BOB,
    "X-Bittensor-Nonce": str(NOW_NS),
    "X-Bittensor-Signature": "0x0e4abbd9a63c353e70472ed47dd8e6fe09c77941aaf0187269f0809fc5629d67"
    "2502d6ddace6a15bc25e1e25394c8f6ce8902a7b2aef42b3d36d7a854a840b84",
}


def signed(path=PATH, receiver=RECEIVER, now_ns=NOW_NS):
    return sign_request(MINER, "post", path, b"{}", receiver=receiver, now_ns=now_ns)


def signed_text(receiver):
    lines = ["btauth/1", "sr25519", "POST", PATH, hashlib.sha256(b"{}").hexdigest(), str(NOW_NS)]
    return "\n".join([*lines, to_ss58(MINER.hotkey), receiver]).encode()


def check(headers, method="POST", path=PATH, body=b"{}", now_ns=NOW_NS):
    return verify_request(
        headers, method, path, body, receiver=RECEIVER, now_ns=now_ns, max_age_s=10
    )


def refusal(headers, **request):
    with pytest.raises(Refusal) as refused:
        check(headers, **request)
    assert refused.value.status == 401
    return refused.value.code


def without(name):
    return {key: value for key, value in FROM_THE_SDK.items() if key != f"X-Bittensor-{name}"}


@pytest.mark.parametrize("spell", [str, str.lower, str.upper])
def test_the_sdk_vector_verifies_in_any_header_case(spell):
    headers = {spell(name): value for name, value in FROM_THE_SDK.items()}
    assert is_signed(headers)
    assert check(headers) == SignedRequest(parse_hotkey(ALICE), NOW_NS)


@pytest.mark.parametrize(("receiver", "line"), [(RECEIVER, BOB), (None, "-")])
def test_schnorrkel_accepts_what_we_sign(receiver, line):
    headers = signed(receiver=receiver)
    signature = bytes.fromhex(headers["X-Bittensor-Signature"].removeprefix("0x"))
    assert schnorrkel.verify(signature, signed_text(line), bytes.fromhex(MINER.hotkey))
    assert check(headers) == SignedRequest(MINER.hotkey, NOW_NS)


def test_a_wallet_may_wrap_the_text():
    wrapped = b"<Bytes>" + signed_text(BOB) + b"</Bytes>"
    signature = schnorrkel.sign(schnorrkel.pair_from_seed(MINER.mini_secret), wrapped)
    headers = signed() | {"X-Bittensor-Signature": f"0x{signature.hex()}"}
    assert check(headers).hotkey == MINER.hotkey


def test_only_our_gateway_prefix_may_have_been_stripped():
    assert check(signed(f"/challenge/prism{PATH}")).hotkey == MINER.hotkey
    assert refusal(signed(f"/challenge/design{PATH}")) == "invalid_signature"


@pytest.mark.parametrize("change", [{"method": "PUT"}, {"path": f"{PATH}?a=1"}, {"body": b"{ }"}])
def test_the_signature_covers_the_request(change):
    assert refusal(FROM_THE_SDK, **change) == "invalid_signature"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("Version", "2"),
        ("Crypto", "ed25519"),
        ("Hotkey", BOB),
        ("Hotkey", to_ss58("00" * 32)),
        ("Receiver", "nobody"),
        ("Nonce", str(NOW_NS + 1)),
        ("Nonce", "-1"),
        ("Nonce", "²"),
        pytest.param("Nonce", "9" * 5000, id="Nonce-endless"),
        ("Signature", "0x1234"),
    ],
)
def test_a_changed_header_is_invalid(name, value):
    assert refusal(FROM_THE_SDK | {f"X-Bittensor-{name}": value}) == "invalid_signature"


@settings(max_examples=50)
@given(st.sampled_from(["Hotkey", "Receiver", "Nonce", "Signature"]), st.text(LATIN_1))
def test_any_text_in_a_header_ends_in_a_refusal(name, text):
    code = refusal(FROM_THE_SDK | {f"X-Bittensor-{name}": text})
    assert code in {"invalid_signature", "stale_signature"}


@pytest.mark.parametrize("name", ["Version", "Hotkey", "Nonce", "Signature"])
def test_part_of_a_signature_does_not_pass_as_unsigned(name):
    assert is_signed(without(name))
    assert refusal(without(name)) == "missing_signature"


def test_an_unsigned_request():
    headers = {"X-Miner-Hotkey": MINER.hotkey}
    assert not is_signed(headers)
    assert refusal(headers) == "missing_signature"


def test_a_request_for_another_receiver_is_refused():
    assert refusal(signed(receiver=parse_hotkey(ALICE))) == "wrong_receiver"


def test_the_receiver_cannot_be_dropped():
    assert refusal(without("Receiver")) == "invalid_signature"


@pytest.mark.parametrize(("edge_ns", "step"), [(10 * SECOND_NS, 1), (-2 * SECOND_NS, -1)])
def test_freshness_ends_at_the_edge_of_the_window(edge_ns, step):
    assert check(FROM_THE_SDK, now_ns=NOW_NS + edge_ns).nonce == NOW_NS
    assert refusal(FROM_THE_SDK, now_ns=NOW_NS + edge_ns + step) == "stale_signature"


def test_the_nonce_must_fit_a_signed_64_bit_integer():
    assert check(signed(now_ns=2**63 - 1), now_ns=2**63).nonce == 2**63 - 1
    assert refusal(signed(now_ns=2**63), now_ns=2**63) == "invalid_signature"
