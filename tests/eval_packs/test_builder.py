import json
import shutil
from collections import Counter
from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet

from eval_packs import G2_TASKS, Pack, build_pack
from eval_packs.pack.tasks import GROUPS, task, tasks_in
from prism_core.errors import PrismError


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def hashes(pack):
    return {name: file.sha256 for name, file in pack.manifest.files.items()}


def test_dev_rows_are_balanced_and_say_who_labelled_them(dev_pack):
    assert [dev_pack.row_counts[f"g2/{name}.jsonl"] for name in G2_TASKS] == [16] * 8
    assert {file.source.labels for file in dev_pack.manifest.files.values()} == {"model-labelled"}
    for each in tasks_in(["g2"]):
        items = dev_pack.items(each)
        if items[0].kind == "choice":
            assert set(Counter(item.gold for item in items).values()) == {16 / len(items[0].pairs)}


def test_the_same_rows_give_the_same_bytes_from_any_folder(build, dev_rows, tmp_path):
    here, there = build(), build_pack(tmp_path / "other", tier="public", source_dir=dev_rows)
    assert contents(here.path) == contents(there.path)
    assert here.digest == there.digest != build(rows=3).digest


@pytest.mark.parametrize(("rows", "taken"), [(1, 1), (400, 16)])
def test_rows_takes_that_many_or_all_there_are(build, rows, taken):
    said = []
    assert set(build(rows=rows, groups=["g2"], progress=said.append).row_counts.values()) == {taken}
    assert f"g2/piqa.jsonl: {taken} rows from piqa.jsonl" in said


def test_nested_parquet_reads_as_jsonl_does(build, source_dir, dev_pack):
    nested = source_dir / "a" / "b"
    nested.mkdir(parents=True)
    for path in list(source_dir.glob("*.jsonl")):
        rows = [json.loads(line) for line in path.read_text().splitlines()]
        parquet.write_table(pyarrow.Table.from_pylist(rows), nested / f"{path.stem}.parquet")
        path.unlink()
    assert hashes(build()) == hashes(dev_pack)


def test_blank_lines_do_not_count_as_rows(build, source_dir, dev_pack):
    path = source_dir / "piqa.jsonl"
    path.write_bytes(path.read_text().replace("\n", "\r\n\r\n").encode("utf-16"))
    assert hashes(build()) == hashes(dev_pack)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": 0}, "between 1 and 400"),
        ({"rows": 401}, "between 1 and 400"),
        ({"groups": ["g9"]}, "no group 'g9'"),
        ({"groups": []}, "at least one group"),
        ({"tier": "private"}, "needs a seed"),
        ({"seed": b"1"}, "no seed"),
        ({"source_dir": Path("rows")}, "Use --tier public"),
        ({"tier": "public", "source_dir": Path(__file__)}, "is not a folder"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, message):
    with pytest.raises(PrismError, match=message):
        build_pack(tmp_path / "pack", **{"tier": "public_dev", **options})
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("lambada", {"text": "alone"}, "at least two words"),
        ("hellaswag", {"label": ""}, "label: .*integer"),
        ("hellaswag", {"endings": ["one"], "label": 0}, "at least two choices"),
        ("hellaswag", {"endings": ["[step]", "b"], "label": 0}, "a choice is empty"),
        ("piqa", {"label": -1}, "-1 is not between 0 and 1"),
        ("piqa", {"sol2": " "}, "sol2: must not be blank"),
        ("arc_easy", {"answerKey": "Z"}, "'Z' must match exactly one"),
        ("openbookqa", {"choices": {"text": ["a"], "label": ["A", "B"]}}, "1 texts but 2 labels"),
        ("winogrande", {"sentence": "No gap here."}, "needs a blank"),
        ("winogrande", {"answer": "0"}, "answer: .*1"),
        ("code", {"text": None}, "text: .*string"),
        ("squad", {"answers": {"text": []}}, "answers.text: .*at least 1"),
        ("longbench", {"answer": "E"}, "answer: .*'D'"),
        ("helmet_rag", {"ctxs": []}, "ctxs: .*at least 1"),
        ("boolq", {"answer": None}, "answer: .*boolean"),
    ],
)
def test_a_bad_row_is_reported_with_its_file_and_line(build, source_dir, name, change, message):
    path = source_dir / f"{name}.jsonl"
    good = path.read_text().splitlines()[0]
    path.write_text(f"{good}\n\n{json.dumps(json.loads(good) | change)}\n")
    with pytest.raises(PrismError, match=rf"{name}\.jsonl, line 3: .*{message}"):
        build()


def test_a_missing_source_fails_and_leaves_the_old_pack(build, source_dir, tmp_path):
    before = contents(build(rows=2).path)
    (source_dir / "boolq.jsonl").unlink()
    with pytest.raises(PrismError, match=r"no boolq\.jsonl or boolq\.parquet under"):
        build()
    assert contents(tmp_path / "pack") == before


def test_a_failed_swap_puts_the_old_pack_back(build, tmp_path, monkeypatch):
    before, rename = build(rows=2), Path.rename

    def fail_on_the_new_pack(path, target):
        if path.name == "new":
            raise OSError("disk full")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", fail_on_the_new_pack)
    with pytest.raises(PrismError, match="disk full"):
        build()
    assert Pack.open(before.path) == before
    assert {path.name for path in tmp_path.iterdir()} == {"pack", "sources"}


def remove(folder, *names):
    for name in names:
        (folder / f"{name}.jsonl").unlink()


def test_a_group_with_no_file_is_left_out_unless_it_was_asked_for(build, source_dir):
    remove(source_dir, "code", "prose", "math", "fresh")
    said = []
    pack = build(progress=said.append)
    assert pack.groups == GROUPS[1:]
    assert said[0].startswith("leaving out g1:")
    with pytest.raises(PrismError, match=r"built without g1/code\.jsonl"):
        pack.items(task("g1", "code"))
    with pytest.raises(PrismError, match=r"no code\.jsonl"):
        build(groups=["g1"])


def test_a_folder_with_no_source_at_all_is_refused(tmp_path):
    with pytest.raises(PrismError, match="no source file"):
        build_pack(tmp_path / "pack", tier="public", source_dir=tmp_path)


def test_a_pack_of_generated_groups_has_no_files(build):
    pack = build(groups=["g4", "g3"])
    assert (pack.groups, pack.row_counts) == (("g3", "g4"), {})


def test_documents_are_long_enough_distinct_and_cut_at_a_word(build, source_dir):
    texts = ["x" * 63, "x" * 64, " " + "X" * 64, "seven77 " * 100 + "word " * 400, "y" * 3000]
    (source_dir / "code.jsonl").write_text("\n".join(json.dumps({"content": t}) for t in texts))
    found = {item.row: item.text for item in build().items(task("g1", "code"))}
    assert found == {1: "x" * 64, 3: ("seven77 " * 100 + "word " * 249).strip(), 4: "y" * 2048}


def test_stand_ins_are_declared_and_hold_their_evidence(build, source_dir):
    assert build().stand_ins == []
    (source_dir / "fresh.jsonl").rename(source_dir / "news.jsonl")
    remove(source_dir, "longbench", "helmet_rag", "helmet_demos")
    said = []
    pack = build(progress=said.append)
    assert pack.stand_ins == [
        "g1/fresh_crawl.jsonl: news.jsonl stands in for a fresh crawl",
        "g5/natural_mcq.jsonl: squad.jsonl stands in for LongBench-v2",
        "g5/helmet_demos.jsonl: squad.jsonl stands in for HELMET",
        "g5/helmet_rag.jsonl: squad.jsonl stands in for HELMET",
    ]
    assert sum("a stand-in for" in line for line in said) == 4
    squad = {item.question: item for item in pack.items(task("g5", "ruler_qa"))}
    documents = pack.items(task("g5", "natural_mcq"))
    assert Counter(item.gold for item in documents) == dict.fromkeys(range(4), 2)
    for item in documents:
        assert item.choices[item.gold] == squad[item.question].answers[0]
        assert all(text in item.context for text in [squad[item.question].context, *item.choices])
    [demo], scored = (pack.items(task("g5", name)) for name in ("helmet_demos", "helmet_rag"))
    assert (len(demo.passages), len(scored)) == (3, 7)
    for item in (demo, *scored):
        assert squad[item.question].context in [passage.text for passage in item.passages]


def test_nothing_stands_in_for_half_of_helmet(build, source_dir):
    remove(source_dir, "helmet_demos")
    with pytest.raises(PrismError, match=r"no helmet_demos\.jsonl"):
        build()


def test_a_question_that_a_demo_answers_is_not_scored(build, source_dir):
    first = (source_dir / "helmet_rag.jsonl").read_text().splitlines()[0]
    (source_dir / "helmet_demos.jsonl").write_text(first)
    pack = build()
    assert [len(demo.passages) for demo in pack.items(task("g5", "helmet_demos"))] == [3]
    assert [item.row for item in pack.items(task("g5", "helmet_rag"))] == [*range(1, 8)]


def test_an_empty_source_is_refused(build, source_dir):
    (source_dir / "piqa.jsonl").write_text("\n")
    with pytest.raises(PrismError, match=r"piqa\.jsonl has no rows"):
        build()


def test_two_candidates_are_both_named(build, source_dir):
    (source_dir / "old").mkdir()
    shutil.copy(source_dir / "piqa.jsonl", source_dir / "old")
    with pytest.raises(PrismError, match=r"old/piqa\.jsonl and .*sources/piqa\.jsonl"):
        build()


def test_a_pack_among_the_sources_is_no_candidate(build, source_dir):
    build(source_dir / "pack", rows=2)
    assert set(build(source_dir / "pack", groups=["g2"]).row_counts.values()) == {16}


@pytest.mark.parametrize("name", ["pack", "pack/notes.txt", "pack/manifest.json"])
def test_a_destination_that_is_not_ours_is_left_alone(build, tmp_path, name):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("{}")
    with pytest.raises(PrismError, match="neither empty nor a pack"):
        build()
    assert path.read_text() == "{}"


def test_a_pack_holding_someone_elses_file_is_left_alone(build):
    notes = build().path / "g2" / "notes.txt"
    notes.write_text("mine")
    with pytest.raises(PrismError, match=r"notes\.txt is no part of the pack"):
        build()
    assert notes.read_text() == "mine"


def test_a_damaged_pack_can_be_built_again(build):
    pack = build()
    (pack.path / "g2/piqa.jsonl").write_text("damaged")
    assert build() == pack
