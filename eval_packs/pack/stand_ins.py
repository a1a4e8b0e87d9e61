"""Recasts SQuAD rows in the columns of LongBench-v2 and HELMET, for a folder that has neither."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from eval_packs.pack.columns import DEMO_PASSAGES, Squad
from eval_packs.pack.items import QaItem
from eval_packs.pack.rows import Row

PARAGRAPHS = 8
"""The paragraphs in one question's context, including the one that answers it."""
_MAX_ROWS = 4000
_DEMO_EVERY = 10
"""Each tenth paragraph gives a worked example, and so no scored question."""


def as_longbench(rows: Iterable[Row]) -> Iterator[Row]:
    """Yields multiple-choice rows. Each wrong choice answers another paragraph of the document."""
    for number, (place, own, others) in enumerate(_questions(rows)):
        choices = [each.answers[0] for each in _among(own, others[:3], number)]
        document = _among(own, others, number // 4)
        context = "\n\n".join(each.context for each in document)
        answer = "ABCD"[choices.index(own.answers[0])]
        lettered = {f"choice_{letter}": text for letter, text in zip("ABCD", choices, strict=False)}
        yield Row(place, dict(lettered, context=context, question=own.question, answer=answer))


def as_helmet_rag(rows: Iterable[Row]) -> Iterator[Row]:
    for number, (place, own, others) in enumerate(_questions(rows)):
        if number % _DEMO_EVERY:
            yield _retrieved(place, own, _among(own, others, number))


def as_helmet_demos(rows: Iterable[Row]) -> Iterator[Row]:
    examples = islice(_questions(rows), 0, None, _DEMO_EVERY)
    for number, (place, own, others) in enumerate(examples):
        yield _retrieved(place, own, _among(own, others[: DEMO_PASSAGES - 1], number))


def _retrieved(place: str, own: QaItem, found: Sequence[QaItem]) -> Row:
    passages = [{"title": f"Paragraph {n}", "text": qa.context} for n, qa in enumerate(found, 1)]
    asked = {"corpus": "squad", "question": own.question, "answers": own.answers}
    return Row(place, {**asked, "ctxs": passages})


def _questions(rows: Iterable[Row]) -> Iterator[tuple[str, QaItem, list[QaItem]]]:
    """Yields each paragraph's place, its first question, and later questions with other answers."""
    first: dict[str, tuple[str, QaItem]] = {}
    for number, row in enumerate(islice(rows, _MAX_ROWS)):
        if isinstance(item := Squad.read(number, row), QaItem):
            first.setdefault(item.context, (row.place, item))
    items = [item for _, item in first.values()]
    for number, (place, own) in enumerate(first.values()):
        others: list[QaItem] = []
        taken = {answer.casefold() for answer in own.answers}
        for other in chain(items[number + 1 :], items[:number]):
            if (answer := other.answers[0].casefold()) not in taken:
                taken.add(answer)
                others.append(other)
            if len(others) == PARAGRAPHS - 1:
                break
        yield place, own, others


def _among(own: QaItem, others: Sequence[QaItem], turn: int) -> list[QaItem]:
    position = turn % (len(others) + 1)
    return [*others[:position], own, *others[position:]]
