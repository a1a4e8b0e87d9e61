"""G2's questions, from a pack's rendered rows."""

from collections.abc import Sequence

from eval_packs.exam.battery import Battery
from eval_packs.exam.questions import Question, choice_item, rng_for
from eval_packs.pack.files import Pack
from eval_packs.pack.items import ChoiceItem, Item, WordItem
from eval_packs.pack.tasks import Task, task


def g2_questions(
    pack: Pack, battery: Battery, seed: bytes, *, twin: bool = False
) -> list[Question]:
    """With `twin`, those on the public rows that a private pack carries for its mirror."""
    questions = []
    for name in battery.g2_tasks:
        source = task("g2", name)
        rows = (pack.public_twin(source) if twin else pack.items(source))[: battery.g2_rows(name)]
        questions += _questions(source, rows)
        if battery.four_way_lambada and name == "lambada":
            questions += _four_way([row for row in rows if isinstance(row, WordItem)], seed)
    return questions


def _questions(source: Task, rows: Sequence[Item]) -> list[Question]:
    # Clusters are public, so they are numbered by position: a source row would give a slice away.
    return [
        Question(
            group="g2",
            task=source.name,
            metric=source.metric,
            cluster=f"{source.cluster}#{position}",
            item=row,
        )
        for position, row in enumerate(rows)
        if isinstance(row, ChoiceItem | WordItem)
    ]


def _four_way(rows: Sequence[WordItem], seed: bytes) -> list[Question]:
    """The last word, against those of three other rows."""
    words = sorted({row.word for row in rows})
    questions = []
    for position, row in enumerate(rows):
        rng = rng_for(seed, "lambada_four_way", row.row)
        choices = [
            row.word,
            *rng.sample([w for w in words if w != row.word], min(3, len(words) - 1)),
        ]
        rng.shuffle(choices)
        if len(choices) > 1:
            questions.append(
                Question(
                    group="g2",
                    task="lambada_four_way",
                    metric="org.g2.lambada_acc",
                    cluster=f"g2/lambada#{position}",
                    item=choice_item(row.row, row.prompt, choices, choices.index(row.word)),
                )
            )
    return questions
