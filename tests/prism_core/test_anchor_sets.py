import json
from pathlib import Path

import pytest

from prism_core.errors import PrismError
from prism_core.scoring.anchors import AnchorSet, builtin_anchor_sets

SETS = builtin_anchor_sets()


def test_the_builtin_sets_are_frozen():
    assert {version: anchors.sha256 for version, anchors in SETS.items()} == {
        0: "fceb026e51c4c5281fb12b4c3dc11c864a0e8ae3d154d62705d2a18ef18af323",
        1: "46ec4bdc45936600389946a718ff6219ea80fe904421cd1a0ad617bf51432823",
        2: "70321c80520352e83e809945f286672abf01a93709f2783d329d8d6590f9077e",
        3: "5ff7d56ba9dd86660a10f562cc9f33e783f29570750a855b4d660775c8dd8174",
    }


def test_their_numbers_are_those_of_the_vectors():
    theirs = json.loads((Path(__file__).parents[1] / "vectors/anchors.json").read_bytes())["sets"]
    fields = ("version", "status", "groups", "gates", "mirror", "bootstrap")
    ours = [anchors.model_dump(mode="json", exclude_unset=True) for anchors in SETS.values()]
    assert [[s[f] for f in fields] for s in ours] == [[s[f] for f in fields] for s in theirs]


def test_even_white_space_changes_the_hash():
    respaced = AnchorSet.parse(SETS[3].content + b"\n")
    assert respaced.groups == SETS[3].groups
    assert respaced.sha256 != SETS[3].sha256


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "format"),
        ('"placeholder"', '"guessed"', "status"),
        ('"chance": 0.25', '"chance": 1.0', "arc_easy_acc.*less than 1"),
        ('"reference": 1.05', '"reference": 3.6', "code.*below its chance"),
        ('"reference": 1.05', '"reference": 4.0', "code.*below its chance"),
        ('"reference": 1.05', '"reference": 0', "code.*greater than 0"),
        ('"reference": 1.05', '"reference": NaN', "code"),
        ('"cap": 65536.0', '"cap": 4096.0', "lstar.*must differ"),
        ('"weight": 0.35', '"weight": 0', "ruler_acc.*greater than 0"),
        ('"weight": 0.075', '"weight": 0.08', "add up to 1"),
        ('"g7": {', '"g9": {', "group g7"),
        ('["g2"', '["conf"', "conf is not scored"),
        ('"b": 1000', '"b": 1', "bootstrap/b"),
        ('"max_flops"', '"max_flop"', "gates/max_flop"),
        ('"min_params": 85', '"min_params": 850', "above max_params"),
    ],
)
def test_a_set_that_cannot_score_is_refused(old, new, message):
    with pytest.raises(PrismError, match=message):
        AnchorSet.parse(SETS[3].content.replace(old.encode(), new.encode(), 1))


@pytest.mark.parametrize("content", [b"", b"[]", b"\xff", pytest.param(b"[" * 10**5, id="deep")])
def test_so_is_a_file_that_is_no_json_object(content):
    with pytest.raises(PrismError, match="JSON"):
        AnchorSet.parse(content)
