"""Ways to tamper with what a run left behind, and to end its round."""

import json
import re

import pytest

from prism_resources import evidence
from prism_resources.evidence import BadEvidence
from prism_services.foundations.rounds import observe_chain


def next_round(platform):
    platform.chain.advance()
    observe_chain(platform, platform.chain)


def overwrite(path, data):
    path.chmod(0o644)
    path.write_bytes(data)


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    overwrite(path, data)


def edit(path, place, value):
    node = document = json.loads(path.read_bytes())
    *parents, last = (int(step) if step.isdigit() else step for step in place.split("."))
    for step in parents:
        node = node[step]
    node[last] = value(node[last]) if callable(value) else value
    overwrite(path, json.dumps(document).encode())


def refreeze(folder):
    (folder / "manifest.json").unlink()
    evidence.freeze(folder)
    return evidence.check(folder).sha256


def fails_naming(text):
    return pytest.raises(BadEvidence, match=re.escape(text))
