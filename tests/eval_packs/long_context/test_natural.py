import pytest

from eval_packs.groups.g5_long_context.measures import line_is_right
from eval_packs.groups.g5_long_context.natural import document_questions, rag_questions
from eval_packs.pack.items import DocumentItem, Passage, RagItem

DOCUMENTS = [
    DocumentItem(
        row=i,
        question=f"Which {i}?",
        choices=["a", f"right {i}", "b", "c"],
        gold=1,
        context=f"T{i}",
    )
    for i in range(64)
]


def retrieval(row, corpus):
    passages = [Passage(title=f"{corpus}{row}", text=f"Passage {n}.") for n in range(3)]
    return RagItem(
        row=row, corpus=corpus, question=f"Who {row}?", answers=[f"A{row}"], passages=passages
    )


ROWS = [retrieval(i, ["nq", "popqa"][i % 2]) for i in range(30)]
DEMOS = [retrieval(i, ["nq", "popqa"][i % 2]) for i in range(100, 106)]


def rows_of(questions):
    return [question.item.row for question in questions]


@pytest.mark.parametrize(
    ("size", "counts", "tokens"), [("live", (40, 20), 16384), ("dev", (4, 4), 512)]
)
def test_each_size_draws_its_rows_at_its_length(size, counts, tokens):
    drawn = document_questions(b"s", size, DOCUMENTS), rag_questions(b"s", size, ROWS, DEMOS)
    assert tuple(len({q.cluster for q in questions}) for questions in drawn) == counts
    assert {(q.fit.tokens, q.length) for questions in drawn for q in questions} == {(tokens, None)}


def test_the_seed_draws_the_rows_and_a_larger_count_only_adds():
    few = document_questions(b"s", "dev", DOCUMENTS)
    assert document_questions(b"s", "dev", DOCUMENTS, count=9)[:4] == few
    assert rows_of(document_questions(b"t", "dev", DOCUMENTS)) != rows_of(few)
    assert len(rag_questions(b"s", "dev", ROWS, DEMOS, count=99)) == len(ROWS)


def test_the_gold_follows_its_choice_through_the_shuffle():
    questions = document_questions(b"s", "live", DOCUMENTS)
    assert {question.item.gold for question in questions} == {0, 1, 2, 3}
    for question in questions:
        item = question.item
        assert item.pairs[item.gold] == (
            f"\n\nQuestion: Which {item.row}?\nAnswer:",
            f" right {item.row}",
        )
        assert question.fit.body == f"T{item.row}"


def test_examples_come_from_the_same_corpus_and_answer_no_row():
    for question in rag_questions(b"s", "live", ROWS, DEMOS + ROWS):
        row, head = ROWS[question.item.row], question.fit.head
        shown = [demo for demo in DEMOS + ROWS if f"Answer: {demo.answers[0]}\n" in head]
        assert [(demo.corpus, demo in DEMOS) for demo in shown] == [(row.corpus, True)] * 2
        assert question.fit.body.startswith(f"Document (Title: {row.corpus}{row.row}): Passage 0.")
        assert question.item.answers == row.answers


@pytest.mark.parametrize(
    ("generated", "answers", "right"),
    [
        (" It was the U.S. Navy.", ["army", "US navy"], True),
        ("\n \n Nile\nAmazon", ["The Nile"], True),
        (" Nile\nAmazon", ["Amazon"], False),
        (" anything", ["The", "?!", ""], False),
        ("", ["Nile"], False),
        (" O\u2019Neill", ["o'neill"], True),
    ],
)
def test_a_line_is_right_if_it_holds_an_answer(generated, answers, right):
    assert line_is_right(generated, answers) is right
