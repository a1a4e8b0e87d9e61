"""Makes G2's questions from the benchmark rows of a pack."""

from collections.abc import Sequence

from eval_packs.exam.battery import Battery
from eval_packs.exam.questions import Question, choice_item, rng_for
from eval_packs.pack.files import Pack
from eval_packs.pack.items import ChoiceItem, WordItem
from eval_packs.pack.tasks import task


def g2_questions(
    pack: Pack, battery: Battery, seed: bytes, *, public: bool = False
) -> list[Question]:
    """Returns the scored questions or, with `public`, the contamination check's public side."""
    questions = []
    for name in battery.g2_tasks:
        source = task("g2", name)
        rows = (pack.public_twin(source) if public else pack.items(source))[: battery.g2_rows(name)]
        # Clusters are public, so they are numbered by position: a source row would reveal the draw.
        questions += [
            Question(
                group="g2",
                task=name,
                metric=source.metric,
                cluster=f"{source.cluster}#{n}",
                item=row,
            )
            for n, row in enumerate(rows)
            if isinstance(row, ChoiceItem | WordItem)
        ]
        if battery.four_way_lambada and name == "lambada":
            questions += _four_way([row for row in rows if isinstance(row, WordItem)], seed)
    return questions


def _four_way(rows: Sequence[WordItem], seed: bytes) -> list[Question]:
    """Asks LAMBADA as a choice between a row's last word and those of three other rows."""
    words = sorted({row.word for row in rows})
    questions = []
    for position, row in enumerate(rows):
        rng = rng_for(seed, "lambada_four_way", row.row)
        others = [word for word in words if word != row.word]
        choices = [row.word, *rng.sample(others, min(3, len(others)))]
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
