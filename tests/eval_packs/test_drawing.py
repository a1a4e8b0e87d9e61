import json
import re
from collections import Counter
from itertools import groupby

import pytest

from eval_packs import G2_TASKS, Key
from prism_core.errors import PrismError
from tests.eval_packs.conftest import draw_g2

SEED = b"a round's secret"


def test_the_seed_alone_decides_the_draw(dev_pack):
    exam, key = draw_g2(dev_pack, seed=SEED, heldout=["Some text."])
    assert (exam, key) == draw_g2(dev_pack, seed=SEED, heldout=["Some text."])
    other_exam, other_key = draw_g2(dev_pack, seed=b"another", heldout=["Some text."])
    assert not {r.id for r in exam.requests} & {r.id for r in other_exam.requests}
    orders = [[e.order for e in k.entries if e.kind == "choice"] for k in (key, other_key)]
    assert orders[0] != orders[1]


def test_the_exam_holds_no_key_seed_task_or_gold(dev_pack):
    exam, _ = draw_g2(dev_pack, seed=SEED, heldout=["Some text."])
    text = exam.model_dump_json()
    for secret in (SEED.decode(), SEED.hex(), dev_pack.digest, "org.", *G2_TASKS):
        assert secret not in text
    requests = json.loads(text)["requests"]
    fields = {field for request in requests for field in request}
    assert fields == {
        "kind",
        "id",
        "pairs",
        "prompt",
        "max_tokens",
        "until",
        "text",
        "section",
        "fit",
        "spans",
    }
    assert all(re.fullmatch("[0-9a-f]{32}", request["id"]) for request in requests)


def test_tasks_are_interleaved(dev_pack):
    exam, key = draw_g2(dev_pack, seed=SEED)
    task = {entry.id: entry.task for entry in key.entries}
    assert len(list(groupby(task[request.id] for request in exam.requests))) > 90


def test_gold_moves_even_if_the_source_always_puts_it_first(build, source_dir):
    row = {"goal": "Stay dry?", "sol1": "Go in.", "sol2": "Swim.", "label": 0}
    (source_dir / "piqa.jsonl").write_text(f"{json.dumps(row)}\n" * 200)
    _, key = draw_g2(build(), seed=SEED)
    places = Counter(e.order.index(e.gold) for e in key.entries if e.task == "piqa")
    assert 70 < places[0] < 130


def test_a_last_word_is_shown_only_when_reference_logprobs_are_asked_for(dev_pack):
    def shown(**options):
        exam, key = draw_g2(dev_pack, seed=SEED, **options)
        words = {f" {entry.word}" for entry in key.entries if entry.kind == "word"}
        offered = {text for r in exam.requests if r.kind == "choices" for _, text in r.pairs}
        return len(words & offered)

    assert (shown(), shown(reference_logprobs=True)) == (0, 16)


def test_the_key_survives_json_and_stays_out_of_its_repr(dev_pack):
    _, key = draw_g2(dev_pack, seed=SEED, heldout=["Some text."], reference_logprobs=True)
    assert Key.model_validate_json(key.model_dump_json()) == key
    assert (key.format, key.tier, key.pack_digest) == (1, "public_dev", dev_pack.digest)
    assert "umbrella" in key.model_dump_json()
    assert "umbrella" not in repr(key)


def test_each_heldout_text_is_a_request_of_its_own(dev_pack):
    exam, _ = draw_g2(dev_pack, seed=SEED, groups=[], heldout=["Twice.", "Twice."])
    assert [(r.kind, r.text) for r in exam.requests] == [("loss", "Twice.")] * 2
    assert exam.requests[0].id != exam.requests[1].id


@pytest.mark.parametrize(
    ("options", "message"),
    [({"groups": ["g9"]}, "no group 'g9'"), ({"heldout": ["Fine.", ""]}, "text is empty")],
)
def test_what_cannot_be_asked_is_refused(dev_pack, options, message):
    with pytest.raises(PrismError, match=message):
        draw_g2(dev_pack, seed=SEED, **options)
