"""Whatever is uploaded, the answer is a result or a refusal that can be sent as UTF-8."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prism_core.errors import Refusal
from prism_core.intake import Bundle, check_entry, diffstat, read_json, read_zip
from tests.prism_core.intake.samples import ENTRY, MEMBERS, PATCH, TOML, VECTORS, zipped

RENAME = b'diff --git a/x "b/\\303\\251"\nrename from x\nrename to "\\303\\251"\n'
BODY = {"miner_hotkey": "k", "automodel_base": "p", "automodel_patch": "x", "label": "\U0001f600"}
READERS = {
    "zip": (read_zip, zipped(MEMBERS)),
    "json": (read_json, json.dumps(BODY).encode()),
    "patch": (diffstat, RENAME + VECTORS["apply"][0]["automodel_patch"].encode()),
    "manifest": (lambda data: Bundle("p", PATCH, data.decode("latin-1")).entry, TOML.encode()),
    "entry": (lambda data: check_entry("run.py", data), ENTRY.encode()),
}


@st.composite
def damaged(draw, sample):
    """Random bytes seldom get past a parser's first check; a sample with a few faults does."""
    data = bytearray(sample)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        junk = draw(st.binary(max_size=4))
        data[start : start + draw(st.sampled_from([len(junk), 0, 20]))] = junk
    return bytes(data)


@pytest.mark.parametrize(("read", "sample"), READERS.values(), ids=READERS)
@settings(max_examples=60)
@given(data=st.data())
def test_any_bytes_give_a_result_or_a_refusal(read, sample, data):
    try:
        read(data.draw(damaged(sample) | st.binary()))
    except Refusal as refusal:
        assert str(refusal).isprintable()
