"""The private tier: a seeded draw from the rows that no public pack holds."""

import json
import traceback

import pytest

from eval_packs import build_pack
from eval_packs.build import builder
from eval_packs.build.checks import Inspection
from eval_packs.build.sources import Supply
from eval_packs.pack.files import Source
from eval_packs.pack.items import fingerprint
from eval_packs.pack.rows import Row
from eval_packs.pack.tasks import TASKS, task
from prism_core.errors import PrismError

PIQA = task("g2", "piqa")


@pytest.fixture
def private(tmp_path, source_dir):
    def build(out=tmp_path / "private", *, seed=b"seed", rows=4, **options):
        return build_pack(
            out, tier="private", source_dir=source_dir, seed=seed, rows=rows, **options
        )

    return build


def piqa_row(number, **changes):
    return {"goal": f"Goal {number}?", "sol1": "This.", "sol2": "That.", "label": 0, **changes}


def write(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def drawn(pack):
    return [item.row for item in pack.items(PIQA)]


def test_private_rows_are_others_and_the_public_ones_are_their_twins(private, build):
    pack, public = private(), build(rows=4)
    for each in TASKS:
        is_mirrored = each.group == "g2" or each.name in ("natural_mcq", "helmet_rag")
        assert pack.public_twin(each) == (public.items(each) if is_mirrored else [])
        assert public.public_twin(each) == []
        if each.name in ("filler", "helmet_demos"):
            assert pack.items(each) == public.items(each)
        else:
            assert len({item.row for item in pack.items(each)} - {0, 1, 2, 3}) == 4
    assert [note.partition(",")[0] for note in pack.notes] == [
        "g5/filler.jsonl: keeps the public rows",
        "g5/helmet_demos.jsonl: keeps the public rows",
    ]


def test_the_seed_alone_decides_the_draw(private):
    assert drawn(private()) == [9, 13, 5, 8]  # worked out apart from the code
    assert private().digest == private().digest
    assert drawn(private(seed=b"other")) != drawn(private())


def test_further_splits_are_drawn_from_but_never_a_public_or_unlabelled_row(private, source_dir):
    write(source_dir / "piqa.jsonl", map(piqa_row, range(5)))
    disguised = piqa_row(0, goal="GOAL  0?", sol1="That.", sol2="This.", label=1)
    write(source_dir / "piqa.test.jsonl", [piqa_row(5, label=-1)])
    write(source_dir / "piqa.train.jsonl", [disguised, piqa_row(4), piqa_row(8)])
    pack = private(groups=["g2"])
    assert sorted(drawn(pack)) == [4, 8]
    assert pack.notes == ["g2/piqa.jsonl: passed over 1 unlabelled or bad rows"]


def test_a_bad_local_row_is_named_and_not_quoted(private, source_dir):
    write(source_dir / "piqa.train.jsonl", [piqa_row(0), piqa_row(1, sol1=["confidential"])])
    with pytest.raises(PrismError, match=r"piqa\.train\.jsonl, line 2") as refusal:
        private()
    assert "confidential" not in "".join(traceback.format_exception(refusal.value))


def test_the_scan_is_bounded_and_passes_over_bad_rows_of_the_hub(monkeypatch):
    monkeypatch.setattr(builder, "SCAN_ROWS", 4)
    rows = (Row("", piqa_row(n, sol1="" if n == 2 else "This.")) for n in range(100))
    source = Source(origin="hub", name="piqa", labels="upstream")
    sampler = builder.Sampler(PIQA, Supply(source, rows))
    sampler.first(1)
    assert {item.row for item in sampler.draw(50, b"seed")} == {1, 3}


def test_a_source_with_no_other_row_is_refused(private):
    with pytest.raises(PrismError, match=r"lambada\.jsonl has no labelled row beyond the 16"):
        private(rows=16)


def test_a_private_pack_among_the_sources_is_no_candidate(private, source_dir):
    assert private(source_dir / "pack").digest == private(source_dir / "pack").digest


@pytest.mark.slow
def test_real_rows_give_every_group_and_pass_the_checks(shared, tmp_path):
    pack = build_pack(tmp_path, tier="private", seed=b"seed", source_dir=shared / "data")
    assert len(pack.groups) == 8
    assert len(pack.stand_ins) == 4
    assert not Inspection(pack).duplicates()
    assert not set(map(fingerprint, pack.items(PIQA))) & set(
        map(fingerprint, pack.public_twin(PIQA))
    )
