"""Lists the puzzle variants behind each G3 and G4 metric, and generates their questions."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice

from eval_packs.exam.questions import Question, rng_for
from eval_packs.groups.generated import g3_recall, g4_computation, g4_logic
from eval_packs.groups.generated.puzzle import Variant


@dataclass(frozen=True)
class Family:
    task: str
    variants: dict[str, Variant]
    scored: bool = True
    """No anchor reads an unscored family, so it has no `org.` key and a quarter of the items."""


FAMILIES = {
    "g3": (
        Family("mqar", {f"mqar/n{n}": partial(g3_recall.mqar, pairs=n) for n in (4, 8, 16)}),
        Family(
            "copying",
            {f"copy/len16/gap{gap}": partial(g3_recall.copying, gap=gap) for gap in (0, 16, 64)},
        ),
        Family("induction", {"induction/r2": g3_recall.induction}),
        Family("passkey", {"passkey/f40": g3_recall.passkey}),
    ),
    "g4": (
        Family(
            "arithmetic",
            {
                "arith/t1": g4_computation.add,
                "arith/t2": g4_computation.add_subtract,
                "arith/t3": g4_computation.add_multiply,
                "arith/t2/noop": partial(g4_computation.add_subtract, aside=True),
                "arith/t2/extrap": partial(g4_computation.add_subtract, large=True),
            },
        ),
        Family(
            "proofwriter", {f"proof/d{d}": partial(g4_logic.rule_chain, depth=d) for d in range(4)}
        ),
        Family("boolean_logic", {"bool/d2": g4_logic.expression}),
        Family(
            "dyck",
            {
                f"dyck/k{kinds}/len{pairs}": partial(
                    g4_computation.next_closer, kinds=kinds, pairs=pairs
                )
                for kinds, pairs in ((2, 10), (3, 10), (2, 28))
            },
        ),
        Family(
            "modular",
            {
                "mod/p97/id": partial(g4_computation.modular, operands=range(48)),
                "mod/p97/ood": partial(g4_computation.modular, operands=range(48, 97)),
            },
        ),
        Family("knights_knaves", {f"kk/n{n}": partial(g4_logic.island, people=n) for n in (2, 3)}),
        Family(
            "s5",
            {f"s5/k{k}": partial(g4_computation.composition, steps=k) for k in (5, 10)},
            scored=False,
        ),
    ),
}


def generate(group: str, seed: bytes, per_key: int) -> list[Question]:
    """Returns `per_key` questions for each metric of "g3" or "g4", taking its variants in turn.

    Raises ValueError for any other group, or for a count that would leave the keys unmeasured.
    """
    if group not in FAMILIES:
        raise ValueError(f"only {' and '.join(FAMILIES)} are generated, not {group!r}")
    if per_key < 1:
        raise ValueError(f"a key needs at least one item, not {per_key}")
    return [each for family in FAMILIES[group] for each in _ask(group, family, seed, per_key)]


def _ask(group: str, family: Family, seed: bytes, per_key: int) -> Iterator[Question]:
    metric = f"org.{group}.{family.task}_acc" if family.scored else f"{group}.{family.task}.acc"
    count = per_key if family.scored else per_key // 4
    for row, (name, variant) in enumerate(islice(cycle(family.variants.items()), count)):
        rng = rng_for(seed, group, family.task, row)
        item = variant(rng).as_item(row, rng)
        cluster = f"{name}#{row}"
        yield Question(group=group, task=family.task, metric=metric, cluster=cluster, item=item)
