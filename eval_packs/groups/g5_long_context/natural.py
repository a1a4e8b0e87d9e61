"""Questions on real long texts, after LongBench-v2 and HELMET's retrieval task."""

from collections.abc import Sequence
from typing import TypeVar

from eval_packs.exam.questions import Question, Size, choice_item, rng_for
from eval_packs.pack.items import DocumentItem, LineItem, Passage, RagItem
from harness.protocol.exam import Excerpt

TOKENS: dict[Size, int] = {"live": 16_384, "dev": 512}
DOCUMENTS: dict[Size, int] = {"live": 40, "dev": 4}
RETRIEVALS: dict[Size, int] = {"live": 20, "dev": 4}
EXAMPLES: dict[Size, int] = {"live": 2, "dev": 1}
EXAMPLE_PASSAGES: dict[Size, int] = {"live": 3, "dev": 1}
"""Solved examples are never cut, so they must leave room for the question's own passages."""

_INSTRUCTION = "Answer each question in a few words, from the documents before it.\n\n"
Row = TypeVar("Row", DocumentItem, RagItem)


def document_questions(
    seed: bytes, size: Size, rows: Sequence[DocumentItem], *, count: int | None = None
) -> list[Question]:
    """Returns questions on rows that the seed draws, or on every row of a small pool."""
    questions = []
    for row in _draw(seed, "natural_mcq", rows, DOCUMENTS[size] if count is None else count):
        order = choice_order(seed, row.row, len(row.choices))
        choices = [row.choices[i] for i in order]
        questions.append(
            Question(
                group="g5",
                task="natural_mcq",
                metric="org.g5.natural_mcq_acc",
                cluster=f"natural_mcq#{row.row}",
                item=choice_item(row.row, _tail(row.question), choices, order.index(row.gold)),
                fit=Excerpt(tokens=TOKENS[size], head="", body=row.context),
            )
        )
    return questions


def choice_order(seed: bytes, row: int, count: int) -> list[int]:
    """Returns the source position of each choice, in the order that the question offers them."""
    order = list(range(count))
    rng_for(seed, "g5", "natural_mcq", "choices", row).shuffle(order)
    return order


def rag_questions(
    seed: bytes,
    size: Size,
    rows: Sequence[RagItem],
    demos: Sequence[RagItem],
    *,
    count: int | None = None,
) -> list[Question]:
    """Returns retrieval questions, with solved examples of the same corpus that answer no row."""
    withheld = {row.question for row in rows}
    questions = []
    for row in _draw(seed, "helmet_rag", rows, RETRIEVALS[size] if count is None else count):
        usable = [d for d in demos if d.corpus == row.corpus and d.question not in withheld]
        examples = "".join(
            f"{_documents(demo.passages[: EXAMPLE_PASSAGES[size]])}"
            f"{_tail(demo.question)} {demo.answers[0]}\n\n"
            for demo in _draw(seed, f"helmet_rag/examples/{row.row}", usable, EXAMPLES[size])
        )
        questions.append(
            Question(
                group="g5",
                task="helmet_rag",
                metric="org.g5.helmet_rag_acc",
                cluster=f"helmet_rag#{row.row}",
                item=LineItem(row=row.row, prompt=_tail(row.question), answers=row.answers),
                fit=Excerpt(
                    tokens=TOKENS[size], head=_INSTRUCTION + examples, body=_documents(row.passages)
                ),
            )
        )
    return questions


def _draw(seed: bytes, purpose: str, rows: Sequence[Row], count: int) -> list[Row]:
    return sorted(rows, key=lambda row: rng_for(seed, "g5", purpose, row.row).random())[:count]


def _documents(passages: Sequence[Passage]) -> str:
    return "\n\n".join(f"Document (Title: {each.title}): {each.text}" for each in passages)


def _tail(question: str) -> str:
    return f"\n\nQuestion: {question}\nAnswer:"
