"""Selects an exam's questions: the scored ones, and the public side of the contamination check."""

import dataclasses
from collections.abc import Sequence
from typing import TypeVar

from eval_packs.exam.battery import Battery
from eval_packs.exam.questions import Question
from eval_packs.groups.contamination import PUBLIC_GROUP, why_inert
from eval_packs.groups.g2_benchmarks import g2_questions
from eval_packs.groups.g5_long_context.natural import document_questions, rag_questions
from eval_packs.groups.g5_long_context.synthetic import synthetic_questions
from eval_packs.groups.generated.families import generate
from eval_packs.pack.files import Pack
from eval_packs.pack.items import DocumentItem, Item, QaItem, RagItem, TextItem
from eval_packs.pack.tasks import task

PUBLIC_SEED = (2654435761).to_bytes(32)
"""Anyone can generate G4 from this seed and train on it, which the contamination check detects."""
Row = TypeVar("Row")


@dataclasses.dataclass
class Selection:
    questions: list[Question] = dataclasses.field(default_factory=list)
    fillers: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    inert_mirrors: dict[str, str] = dataclasses.field(default_factory=dict)
    """For each group whose public side is not asked, the reason."""


def select(pack: Pack, battery: Battery, seed: bytes) -> Selection:
    selection = Selection()
    scored: list[Question] = []
    public_sides = {}
    if "g2" in battery.groups:
        scored += g2_questions(pack, battery, seed)
        public_sides["g2"] = g2_questions(pack, battery, seed, public=True)
    if "g3" in battery.groups:
        scored += generate("g3", seed, battery.g3_items)
    if "g4" in battery.groups:
        scored += generate("g4", seed, battery.g4_items)
        public = generate("g4", PUBLIC_SEED, battery.g4_items)
        public_sides["g4"] = [question for question in public if question.metric.startswith("org.")]
    if "g5" in battery.groups:
        synthetic, selection.fillers = synthetic_questions(
            seed,
            battery.size,
            filler=_rows(pack.items(task("g5", "filler")), TextItem),
            qa=_rows(pack.items(task("g5", "ruler_qa")), QaItem),
        )
        scored += [*synthetic, *_natural(pack, battery, seed, public=False)]
        public_sides["g5"] = _natural(pack, battery, seed, public=True)

    selection.questions += scored
    for group, public in public_sides.items():
        if reason := why_inert(public, scored) if battery.mirrors else "it was not asked for":
            selection.inert_mirrors[group] = reason
        else:
            selection.questions += [dataclasses.replace(q, group=PUBLIC_GROUP) for q in public]
    return selection


def _natural(pack: Pack, battery: Battery, seed: bytes, *, public: bool) -> list[Question]:
    read = pack.public_twin if public else pack.items
    documents = _rows(read(task("g5", "natural_mcq")), DocumentItem)
    retrieved = _rows(read(task("g5", "helmet_rag")), RagItem)
    if not documents or not retrieved:
        return []
    demos = _rows(pack.items(task("g5", "helmet_demos")), RagItem)
    questions = document_questions(seed, battery.size, documents)
    questions += rag_questions(seed, battery.size, retrieved, demos)
    # Clusters are public, and a source row would give a private slice away.
    return [dataclasses.replace(q, cluster=f"{q.task}#{n}") for n, q in enumerate(questions)]


def _rows(items: Sequence[Item], kind: type[Row]) -> list[Row]:
    return [item for item in items if isinstance(item, kind)]
