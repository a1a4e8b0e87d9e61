"""A miner may sign with the Bittensor SDK instead of with our code."""

import pytest

from prism_core.hotkeys import to_ss58
from tests.api.client import ARCHIVE, PATH, refusal


@pytest.mark.slow
def test_the_intake_takes_a_request_that_the_sdk_signed(client):
    from bittensor import http_auth
    from bittensor.sp_core import Keypair

    key = Keypair.create_from_seed(bytes(range(32)))
    headers = http_auth.sign(
        key, method="POST", path=PATH, body=ARCHIVE, receiver_ss58=to_ss58(client.receiver)
    )
    assert refusal(client.submit(ARCHIVE + b"x", headers=headers)) == (401, "invalid_signature")
    accepted = client.submit(headers=headers)
    assert accepted.status_code == 202
    row = client.get(f"{PATH}/{accepted.json()['submission_id']}").json()["submission"]
    assert row["miner_hotkey"] == bytes(key.public_key).hex()
