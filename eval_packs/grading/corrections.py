"""Corrects wrong answers after an exam, by an overlay, because packs and keys never change."""

from collections.abc import Iterable, Sequence

from eval_packs.exam.key import AnyEntry, ChoiceEntry, Key, LineEntry, WordEntry
from eval_packs.groups.contamination import PUBLIC_GROUP
from eval_packs.groups.g5_long_context.natural import choice_order
from eval_packs.pack.files import Pack
from eval_packs.pack.items import ChoiceItem, DocumentItem, Item, RagItem, WordItem
from eval_packs.pack.tasks import tasks_in
from prism_core.errors import PrismError
from prism_core.evidence import Correction

ANSWER_FIELDS = {
    ChoiceItem: "gold",
    DocumentItem: "gold",
    WordItem: "word",
    RagItem: "answers",
    ChoiceEntry: "gold",
    WordEntry: "word",
    LineEntry: "answers",
}
"""The field that holds the answer. RULER's answers are offered as choices, so cannot change."""
SOLVED_EXAMPLES = "helmet_demos"
"""This task's answers are shown in prompts, so they cannot change either."""


def differing_answers(kept: Pack, mended: Pack) -> list[Correction]:
    """Returns the answers that differ. Raises PrismError, quoting no row, if anything else does."""
    if odd := kept.manifest.files.keys() ^ mended.manifest.files.keys():
        raise PrismError(
            f"Only one of the two packs has {', '.join(sorted(odd))}. "
            f"Build {mended.path} with the tier and groups of the kept pack."
        )
    corrections: list[Correction] = []
    for task in tasks_in(kept.groups):
        for group, file, read in (
            (task.group, task.file, Pack.items),
            (PUBLIC_GROUP, task.public_file, Pack.public_twin),
        ):
            old, new = read(kept, task), read(mended, task)
            if _questions(task.name, old) != _questions(task.name, new):
                raise PrismError(
                    f"{mended.path / file} asks other questions than the kept pack, and stored "
                    "responses do not answer those. Mend answers only, and build with the same "
                    "rows and, for a private pack, the same seed."
                )
            for before, after in zip(old, new, strict=True):
                field = ANSWER_FIELDS.get(type(after))
                if field and (answer := getattr(after, field)) != getattr(before, field):
                    change = Correction(group=group, task=task.name, row=after.row, answer=answer)
                    corrections.append(change)
    return corrections


def for_key(key: Key, corrections: Iterable[Correction], seed: bytes) -> list[Correction]:
    """Returns the corrections to this exam's items, with choices numbered as in its key."""
    question_seed = key.battery.question_seed(seed)
    entries, asked = {_place(entry): entry for entry in key.entries}, []
    for each in corrections:
        entry = entries.get(_place(each))
        if isinstance(entry, ChoiceEntry) and entry.task == "natural_mcq":
            assert isinstance(each.answer, int)
            gold = choice_order(question_seed, entry.row, len(entry.order)).index(each.answer)
            asked.append(each.model_copy(update={"answer": gold}))
        elif entry is not None:
            asked.append(each)
    return asked


def apply_corrections(key: Key, corrections: Iterable[Correction]) -> Key:
    """Returns the corrected key. Raises LookupError or ValueError if a correction fits no entry."""
    entries, position = list(key.entries), {_place(e): n for n, e in enumerate(key.entries)}
    for each in corrections:
        n = position[_place(each)]
        mended = {**entries[n].model_dump(), ANSWER_FIELDS[type(entries[n])]: each.answer}
        entries[n] = type(entries[n]).model_validate(mended)
    return key.model_copy(update={"entries": entries})


def _questions(task: str, items: Sequence[Item]) -> list[object]:
    """Returns each row without its answer, or LAMBADA's reference pair, which spells the answer."""
    if task == SOLVED_EXAMPLES:
        return list(items)
    return [
        item.model_dump(exclude={ANSWER_FIELDS.get(type(item), ""), "reference"}) for item in items
    ]


def _place(of: AnyEntry | Correction) -> tuple[str, str, int]:
    return of.group, of.task, of.row
