import contextlib
import json
import socket
import struct
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from harness.protocol.claims import CLAIM
from harness.protocol.frames import MAX_PAYLOAD_BYTES, Channel, FrameTooLarge


@contextlib.contextmanager
def wire():
    near, far = socket.socketpair()
    with near, far:
        yield near, Channel(far)


@given(st.dictionaries(st.text(), st.integers() | st.text()), st.binary(max_size=2000))
def test_a_frame_arrives_as_it_was_sent(header, payload):
    with wire() as (near, channel):
        Channel(near).send(header, payload)
        received, data = channel.receive()
    assert (json.loads(received), data) == (header, payload)


@given(
    st.binary(max_size=64) | st.binary(max_size=40).map(lambda b: struct.pack("<II", len(b), 0) + b)
)
def test_any_bytes_end_in_an_error_that_the_examiner_knows(data):
    with wire() as (near, channel):
        near.sendall(data)
        near.close()
        with pytest.raises((EOFError, FrameTooLarge, ValidationError)):
            CLAIM.validate_json(channel.receive()[0])


def test_an_oversize_frame_is_refused_before_it_is_read():
    with wire() as (near, channel):
        near.sendall(struct.pack("<II", 2, MAX_PAYLOAD_BYTES + 1))
        with pytest.raises(FrameTooLarge):
            channel.receive()


def test_half_a_frame_does_not_outlast_the_deadline():
    with wire() as (near, channel):
        near.sendall(struct.pack("<II", 100, 0) + b"{")
        channel.deadline = time.monotonic() + 0.05
        with pytest.raises(TimeoutError):
            channel.receive()


def test_deep_nesting_is_a_validation_error():
    with pytest.raises(ValidationError):
        CLAIM.validate_json(b"[" * 100_000)
