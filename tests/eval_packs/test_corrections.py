import pytest

from eval_packs import Battery, build_pack, draw_exam
from eval_packs.exam import selection
from eval_packs.grading.corrections import apply_corrections, differing_answers, for_key
from eval_packs.pack.tasks import task
from prism_core.errors import PrismError
from tests.support.rescoring import mend

SEED = b"seed"


@pytest.fixture(scope="module")
def kept(tmp_path_factory, dev_rows):
    out = tmp_path_factory.mktemp("kept")
    return build_pack(out, tier="private", source_dir=dev_rows, seed=SEED, rows=4)


def every_row(pack, file, change):
    *_, group, name = file.removesuffix(".jsonl").split("/")
    read = pack.public_twin if file.startswith("mirror/") else pack.items
    return {file: {item.row: change for item in read(task(group, name))}}


def key_of(pack):
    return draw_exam(pack, seed=SEED, battery=Battery.sized("dev", groups=["g2", "g5"]))[1]


def right_answers(key):
    return [
        e.model_dump(include={"group", "task", "row", "gold", "word", "answers"})
        for e in key.entries
    ]


@pytest.mark.parametrize("side", ["", "mirror/"])
@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("g2/piqa.jsonl", lambda item: {"gold": 1 - item.gold}),
        (
            "g2/lambada.jsonl",
            lambda item: {"word": "mended", "reference": (item.prompt, " mended")},
        ),
        ("g5/natural_mcq.jsonl", lambda item: {"gold": (item.gold + 1) % len(item.choices)}),
        ("g5/helmet_rag.jsonl", lambda item: {"answers": ["mended"]}),
    ],
)
def test_a_corrected_key_is_the_one_that_the_mended_pack_draws(
    kept, tmp_path, monkeypatch, side, file, change
):
    monkeypatch.setattr(selection, "why_inert", lambda *_: None)  # four rows make no mirror
    mended = mend(kept, tmp_path / "mended", every_row(kept, side + file, change))
    corrections, key = differing_answers(kept, mended), key_of(kept)
    assert len(corrections) == 4
    assert "answer" not in repr(corrections)
    overlaid = apply_corrections(key, for_key(key, corrections, SEED))
    assert right_answers(overlaid) == right_answers(key_of(mended)) != right_answers(key)


def test_a_row_that_was_not_asked_changes_no_key(kept, tmp_path):
    flipped = every_row(kept, "mirror/g2/piqa.jsonl", lambda item: {"gold": 1 - item.gold})
    corrections = differing_answers(kept, mend(kept, tmp_path / "mended", flipped))
    assert corrections
    assert for_key(key_of(kept), corrections, SEED) == []


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("g2/piqa.jsonl", lambda item: {"pairs": item.pairs[::-1], "gold": 1 - item.gold}),
        ("mirror/g2/lambada.jsonl", lambda item: {"prompt": "secret"}),
        ("g2/boolq.jsonl", lambda item: {"row": item.row + 100}),
        ("g1/prose.jsonl", lambda item: {"text": "secret"}),
        ("g5/ruler_qa.jsonl", lambda item: {"answers": ["secret"]}),
        ("g5/helmet_demos.jsonl", lambda item: {"answers": ["secret"]}),
    ],
)
def test_other_questions_are_refused(kept, tmp_path, file, change):
    mended = mend(kept, tmp_path / "mended", every_row(kept, file, change))
    with pytest.raises(PrismError, match=f"{file} asks other questions") as refusal:
        differing_answers(kept, mended)
    assert "secret" not in str(refusal.value)


def test_a_pack_with_other_files_is_refused(kept, dev_pack):
    with pytest.raises(PrismError, match="Only one of the two packs has mirror/"):
        differing_answers(kept, dev_pack)
