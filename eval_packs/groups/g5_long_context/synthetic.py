"""Generates the synthetic half of G5: RULER's and BABILong's probes, on a grid of lengths."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from eval_packs.exam.questions import Question, Size, choice_item, rng_for
from eval_packs.groups.g5_long_context import ruler
from eval_packs.groups.g5_long_context.puzzle import Puzzle, filler_sentences
from eval_packs.groups.g5_long_context.ruler import ASKED_NAMES, SHOWN_NAMES, draw_needles, tracking
from eval_packs.groups.g5_long_context.stories import PEOPLE, ROOMS, STORIES, THINGS, Story
from eval_packs.pack.items import QaItem, TextItem
from harness.protocol.exam import Haystack

RULER, BABILONG = "org.g5.ruler_acc", "org.g5.babilong_acc"


@dataclass(frozen=True, kw_only=True)
class Grid:
    story_lengths: tuple[int, ...]
    ruler_lengths: tuple[int, ...]
    longest: tuple[int, ...]
    """Further lengths, for `niah_mk` and `vt` alone."""
    draws: int
    haystack_needles: int
    values: int
    """Numbers to a key in `niah_mv`."""
    chains: int
    hops: int
    brief: bool
    """Whether to omit solved examples and cut paragraphs to single sentences."""


GRIDS: dict[Size, Grid] = {
    "live": Grid(
        story_lengths=(4096, 8192, 16_384),
        ruler_lengths=(4096, 8192, 16_384, 32_768),
        longest=(65_536,),
        draws=2,
        haystack_needles=4096,
        values=4,
        chains=6,
        hops=4,
        brief=False,
    ),
    "dev": Grid(
        story_lengths=(256, 512),
        ruler_lengths=(256, 512),
        longest=(),
        draws=1,
        haystack_needles=64,
        values=2,
        chains=4,
        hops=3,
        brief=True,
    ),
}


@dataclass(frozen=True)
class Probe:
    name: str
    metric: str
    lengths: tuple[int, ...]
    puzzle: Callable[[random.Random], Puzzle]
    examples: Callable[[random.Random], str]


def synthetic_questions(
    seed: bytes, size: Size, *, filler: Sequence[TextItem], qa: Sequence[QaItem]
) -> tuple[list[Question], dict[str, list[str]]]:
    """Returns the questions, and the exam's `fillers` that their fits name.

    Raises PrismError if `filler` has no usable sentence, or `qa` too few different answers.
    """
    grid = GRIDS[size]
    prose = filler_sentences(filler, avoiding=PEOPLE + ROOMS + THINGS)
    names: dict[tuple[str, ...], str] = {}

    def name_of(pool: Sequence[str]) -> str:
        name = rng_for(seed, "g5", "filler", len(names)).randbytes(8).hex()
        return names.setdefault(tuple(pool), name)

    probes = [*_ruler(seed, grid, qa, prose), *_babilong(grid, prose)]
    questions = [question for probe in probes for question in _ask(seed, grid, probe, name_of)]
    return questions, dict(sorted((name, list(pool)) for pool, name in names.items()))


def _ruler(seed: bytes, grid: Grid, qa: Sequence[QaItem], prose: Sequence[str]) -> list[Probe]:
    asked, shown = draw_needles(rng_for(seed, "g5", "needles"), grid.haystack_needles)
    usual, extended = grid.ruler_lengths, grid.ruler_lengths + grid.longest
    values = partial(asked.multi_value, values=grid.values)
    chains = partial(tracking, names=ASKED_NAMES, chains=grid.chains, hops=grid.hops)
    shown_chains = partial(tracking, names=SHOWN_NAMES, chains=2, hops=grid.hops)
    reading = partial(ruler.reading, rows=qa, prose=prose, brief=grid.brief)
    return [
        Probe("niah_mk", RULER, extended, asked.multi_key, _solved(shown.multi_key)),
        Probe("niah_mq", RULER, usual, asked.multi_query, _solved(shown.multi_query)),
        Probe("niah_mv", RULER, usual, values, _solved(partial(shown.multi_value, values=2))),
        Probe("vt", RULER, extended, chains, _solved(shown_chains)),
        Probe("qa", RULER, usual, reading, lambda _: ruler.EXAMPLE),
    ]


def _babilong(grid: Grid, prose: Sequence[str]) -> list[Probe]:
    def probe(name: str, tell: Callable[[random.Random], Story]) -> Probe:
        def puzzle(rng: random.Random) -> Puzzle:
            return tell(rng).hidden_in(prose)

        return Probe(name, BABILONG, grid.story_lengths, puzzle, _solved(puzzle, count=2))

    return list(itertools.starmap(probe, STORIES.items()))


def _solved(
    puzzle: Callable[[random.Random], Puzzle], count: int = 1
) -> Callable[[random.Random], str]:
    return lambda rng: "".join(puzzle(rng).solved() for _ in range(count))


def _ask(
    seed: bytes, grid: Grid, probe: Probe, name_of: Callable[[Sequence[str]], str]
) -> Iterator[Question]:
    rows = itertools.count()
    for length, draw in itertools.product(probe.lengths, range(grid.draws)):
        rng = rng_for(seed, "g5", probe.name, length, draw)
        puzzle = probe.puzzle(rng)
        depths = sorted(rng.random() for _ in puzzle.evidence)
        fit = Haystack(
            tokens=length,
            head=("" if grid.brief else probe.examples(rng)) + puzzle.head,
            evidence=list(zip(depths, puzzle.evidence, strict=True)),
            filler=name_of(puzzle.filler),
            first=rng.randrange(len(puzzle.filler)),
            separator=puzzle.separator,
        )
        for slot in puzzle.slots:
            choices = rng.sample(slot.choices, len(slot.choices))
            yield Question(
                group="g5",
                task=probe.name,
                metric=probe.metric,
                stratum=probe.name,
                cluster=f"{probe.name}@{length}",
                item=choice_item(next(rows), slot.tail, choices, choices.index(slot.answer)),
                fit=fit,
                length=length,
            )
