import json

import dagster as dg
import pytest

from eval_packs import build_pack
from eval_packs.build.sources import _EMBEDDED as DEV_ROWS
from eval_packs.pack.tasks import task
from prism_assets.defs.foundations import check_pack, eval_pack, rounds
from prism_assets.resources import resources_of
from prism_services.foundations.packs import current_pack
from prism_services.foundations.rounds import observe_chain
from tests.prism_services.foundations.test_rounds import next_round

PIQA = "g2/piqa.jsonl"


@pytest.fixture
def pack(tmp_path):
    return build_pack(tmp_path / "pack", tier="private", seed=b"1", rows=4, source_dir=DEV_ROWS)


def failures(pack, corpus=()):
    failed = (result for result in check_pack(pack, corpus) if not result.passed)
    return {result.check_name: result.metadata["rows_at_fault"].value for result in failed}


def first_row(path):
    return json.loads(path.read_text().splitlines()[0])


@pytest.mark.parametrize(
    ("check", "added"),
    [
        (
            "row_cap",
            lambda own, _: [own | {"pairs": [[str(n), "a"], ["", "b"]]} for n in range(397)],
        ),
        ("schema", lambda own, _: [own | {"pairs": "none"}]),
        ("gold_in_range", lambda own, _: [own | {"gold": 2}]),
        ("gold_in_range", lambda own, _: [own | {"gold": -1}]),
        ("no_duplicates", lambda own, _: [own | {"row": 99, "pairs": own["pairs"][::-1]}]),
        ("private_disjoint", lambda _, public: [public | {"row": 99}]),
    ],
)
def test_each_fault_fails_its_own_check_alone(pack, check, added):
    assert failures(pack) == {}
    rows = added(first_row(pack.path / PIQA), first_row(pack.path / "mirror" / PIQA))
    with (pack.path / PIQA).open("a") as file:
        file.writelines(f"{json.dumps(row)}\n" for row in rows)
    assert failures(pack) == {check: {PIQA: 1}}


def test_thirteen_words_in_the_corpus_are_a_warning_and_twelve_are_not(pack):
    words = pack.items(task("g5", "filler"))[1].text.upper().split()
    assert failures(pack, ["", " ".join(words[3:15]), " ".join(words[15:27])]) == {}
    corpus = ["Unrelated.", f"Before {', '.join(words[3:16])} after."]
    assert failures(pack, corpus) == {"no_corpus_overlap": {"g5/filler.jsonl": 1}}
    [warning] = [result for result in check_pack(pack, corpus) if not result.passed]
    assert warning.severity is dg.AssetCheckSeverity.WARN


@pytest.mark.slow
def test_each_round_has_its_pack_built_ahead_and_dagster_sees_no_row(make_platform):
    platform = make_platform(
        eval_tier="private", eval_source_dir=DEV_ROWS, eval_pack_rows=4, round_epochs=1
    )
    observe_chain(platform, platform.chain)
    resources = resources_of(platform)
    with dg.instance_for_test() as instance:
        for number in (1, 2):
            context = dg.build_sensor_context(instance=instance, resources=resources)
            requests = rounds(context).run_requests
            [request] = [each for each in requests if each.job_name == "build_pack"]
            assert request.run_key == f"pack/private/{number}/0"
            next_round(platform)
        result = dg.materialize(
            [eval_pack], partition_key=request.partition_key, resources=resources, instance=instance
        )
        logged = "".join(map(dg.serialize_value, instance.all_logs(result.run_id)))
    assert [check.passed for check in result.get_asset_check_evaluations()] == [True] * 6
    pack = current_pack(platform)
    assert pack.digest in logged
    assert not [item for item in pack.items(task("g5", "ruler_qa")) if item.question in logged]
