import math

import pytest

from eval_packs import Grades, grade
from harness.protocol.exam import ChoicesAnswer, GenerateAnswer, LossAnswer, Responses
from tests.eval_packs.conftest import draw_g2

BIT = math.log(2)


@pytest.fixture(scope="module")
def key(dev_pack):
    return draw_g2(dev_pack, seed=b"seed", reference_logprobs=True)[1]


@pytest.fixture(scope="module")
def heldout(dev_pack):
    """Grades answers to two texts, of 4 and 10 bytes."""
    _, key = draw_g2(dev_pack, seed=b"seed", groups=[], heldout=["éé", "ten bytes."])
    return lambda *answers: graded(
        key, {text.id: answer for text, answer in zip(key.heldout, answers, strict=True) if answer}
    )


def graded(key, answers):
    return grade(key, Responses(exam_sha256="", answers=answers))


def first(entries, task):
    return next(entry for entry in entries if entry.task == task)


def right(entry):
    if entry.kind == "word":
        return GenerateAnswer(text=f" {entry.word}.")
    return ChoicesAnswer(logprobs=[0 if i == entry.gold else -9 for i in entry.order])


def test_right_answers_score_one(key):
    grades = graded(key, {entry.id: right(entry) for entry in key.entries})
    assert [metric.value for metric in grades.metrics.values()] == [1.0] * 8
    assert (grades.unanswered, grades.heldout) == (0, None)
    assert Grades.model_validate_json(grades.model_dump_json()) == grades


def test_answering_only_what_is_known_does_not_pay(key):
    entry = first(key.entries, "openbookqa")
    grades = graded(key, {entry.id: right(entry), "never asked": right(entry)})
    metric = grades.metrics["org.g2.obqa_acc"]
    assert metric.value == 1 / 16
    assert metric.clusters == {f"g2/openbookqa#{i}": float(i == 0) for i in range(16)}
    assert grades.metrics["org.g2.lambada_strict_acc"].clusters["g2/lambada_strict#15"] == 0
    assert grades.unanswered == 127


@pytest.mark.parametrize(
    ("task", "spoil"),
    [
        ("piqa", lambda logprobs: GenerateAnswer(text="yes")),
        ("piqa", lambda logprobs: ChoicesAnswer(logprobs=[])),
        ("piqa", lambda logprobs: ChoicesAnswer(logprobs=[*logprobs, -9])),
        ("piqa", lambda logprobs: ChoicesAnswer(logprobs=[p + 0.1 for p in logprobs])),
        ("lambada", lambda logprobs: ChoicesAnswer(logprobs=[0])),
    ],
)
def test_a_misshapen_or_impossible_answer_is_wrong(key, task, spoil):
    answer = spoil(right(first(key.entries, "piqa")).logprobs)
    item = first(graded(key, {first(key.entries, task).id: answer}).items, task)
    assert (item.value, item.correct, item.answered, item.logprobs) == (0, False, False, None)


def test_a_tie_goes_to_the_first_choice_in_source_order(key):
    entries = [entry for entry in key.entries if entry.task == "boolq"]
    grades = graded(key, {entry.id: ChoicesAnswer(logprobs=[-1, -1]) for entry in entries})
    assert {tuple(entry.order) for entry in entries} == {(0, 1), (1, 0)}
    assert [i.correct for i in grades.items if i.task == "boolq"] == [e.gold == 0 for e in entries]


@pytest.mark.parametrize(
    ("text", "correct"),
    [
        (" umbrella", True),
        ('\n"umbrella," she', True),
        (" Umbrella", False),
        (" umbrellas", False),
        (" red umbrella", False),
        (". umbrella", False),
        ("", False),
    ],
)
def test_the_last_word_must_match_exactly(key, text, correct):
    grades = graded(key, {first(key.entries, "lambada").id: GenerateAnswer(text=text)})
    item = first(grades.items, "lambada")
    assert (item.correct, item.answered) == (correct, True)


def test_a_reference_logprob_is_reported_and_never_graded(key):
    grades = graded(key, {first(key.entries, "lambada").reference_id: ChoicesAnswer(logprobs=[0])})
    item = first(grades.items, "lambada")
    assert (item.logprobs, item.correct, item.answered) == ([0], False, False)


def test_chance_follows_the_number_of_choices(key):
    chance = graded(key, {}).chance
    names = ("lambada_strict", "piqa", "obqa")
    assert [chance[f"org.g2.{name}_acc"] for name in names] == [0, 0.5, 0.25]


def test_heldout_loss_is_a_mean_over_documents(heldout):
    grades = heldout(
        LossAnswer(nats=4 * BIT, tokens=1, unigram_nats=8 * BIT),
        LossAnswer(nats=30 * BIT, tokens=5, unigram_nats=40 * BIT),
    )
    assert grades.heldout.model_dump() == pytest.approx(
        {"bits_per_byte": 2, "bits_per_token": 5, "unigram_bits_per_byte": 3, "documents": 2}
    )


@pytest.mark.parametrize(
    "answer",
    [
        None,
        GenerateAnswer(text="no"),
        LossAnswer(nats=-1, tokens=3),
        LossAnswer(nats=0, tokens=0),
        LossAnswer(nats=1.7e308, tokens=1),
    ],
)
def test_an_unanswered_text_is_charged_eight_bits_a_byte(heldout, answer):
    grades = heldout(LossAnswer(nats=8 * BIT, tokens=2), answer)
    assert grades.unanswered == 1
    assert grades.heldout.model_dump() == pytest.approx(
        {"bits_per_byte": 5, "bits_per_token": 18, "unigram_bits_per_byte": None, "documents": 2}
    )
