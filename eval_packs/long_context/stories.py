"""Stories in the manner of bAbI's first five tasks, which BABILong scatters through books."""

import itertools
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from eval_packs.long_context.puzzle import Puzzle, Slot, interleave

PEOPLE = ("Ana", "Ben", "Ida", "Leo", "Nora", "Omar", "Rosa", "Theo")
ROOMS = ("attic", "barn", "cellar", "garden", "hall", "kitchen", "porch", "shed", "stable")
THINGS = ("apple", "basket", "coin", "drum", "lamp", "rope")
CAST = 6
"""How many people, rooms or things a story chooses between."""

_MOVES = ("went to", "walked to", "ran to", "moved to")
_TAKES = ("took", "picked up")
_GIVES = ("gave", "handed", "passed")
_AXES = (("north", "south"), ("east", "west"))


@dataclass(frozen=True)
class Story:
    facts: Sequence[str]
    question: str
    choices: Sequence[str]
    answer: str

    def hidden_in(self, filler: Sequence[str]) -> Puzzle:
        tail = f"\n</context>\n\nQuestion: {self.question}\nAnswer:"
        return Puzzle(
            head="<context>\n",
            evidence=self.facts,
            filler=filler,
            separator=" ",
            slots=[Slot(tail, self.choices, self.answer)],
        )


def where_is_person(rng: random.Random) -> Story:
    """Everyone ends in a different room. Two were somewhere else first."""
    people, rooms = rng.sample(PEOPLE, CAST), rng.sample(ROOMS, CAST)
    walks = [[_move(rng, person, room)] for person, room in zip(people, rooms, strict=True)]
    for i in range(2):
        walks[i].insert(0, _move(rng, people[i], rng.choice(_without(rooms, rooms[i]))))
    asked = rng.randrange(CAST)
    return Story(interleave(rng, walks), f"Where is {people[asked]}?", rooms, rooms[asked])


def where_is_thing(rng: random.Random) -> Story:
    """Everyone takes a thing and goes to a room, in either order."""
    people, rooms, things = (rng.sample(words, CAST) for words in (PEOPLE, ROOMS, THINGS))
    facts = [
        fact
        for person, room, thing in zip(people, rooms, things, strict=True)
        for fact in (_take(rng, person, thing), _move(rng, person, room))
    ]
    rng.shuffle(facts)
    asked = rng.randrange(CAST)
    return Story(facts, f"Where is the {things[asked]}?", rooms, rooms[asked])


def where_was_thing(rng: random.Random) -> Story:
    """Two people each carry a thing round the same rooms, by their own route, and back."""
    rooms, things = rng.sample(ROOMS, CAST), rng.sample(THINGS, 2)
    routes = [_round_trip(rng, rooms) for _ in things]
    walks = []
    for person, thing, route in zip(rng.sample(PEOPLE, 2), things, routes, strict=True):
        first, *rest = (_move(rng, person, room) for room in route)
        walks.append([first, _take(rng, person, thing), *rest])
    before, after = rng.choice(list(itertools.pairwise(routes[0])))
    question = f"Where was the {things[0]} just before the {after}?"
    return Story(interleave(rng, walks), question, _without(rooms, after), before)


def which_way(rng: random.Random) -> Story:
    """The rooms stand in rows of three. The question is about the middle of one."""
    rooms, axis = rng.sample(ROOMS, len(ROOMS)), rng.choice(_AXES)
    rows = [rooms[i : i + 3] for i in range(0, len(rooms), 3)]
    facts = [
        rng.choice([f"The {a} is {axis[0]} of the {b}.", f"The {b} is {axis[1]} of the {a}."])
        for row in rows
        for a, b in itertools.pairwise(row)
    ]
    rng.shuffle(facts)
    row, side = rng.choice(rows), rng.randrange(2)
    ends = [room for each in rows for room in each[::2]]
    return Story(facts, f"What is {axis[side]} of the {row[1]}?", ends, row[2 * side])


def who_gave(rng: random.Random) -> Story:
    """Two things each pass through everyone's hands, and back to the first."""
    people, things = rng.sample(PEOPLE, CAST), rng.sample(THINGS, 2)
    handovers = [list(itertools.pairwise(_round_trip(rng, people))) for _ in things]
    threads = [
        [f"{giver} {rng.choice(_GIVES)} the {thing} to {taker}." for giver, taker in pairs]
        for thing, pairs in zip(things, handovers, strict=True)
    ]
    giver, taker = rng.choice(handovers[0])
    question, named, answer = rng.choice(
        [
            (f"Who gave the {things[0]} to {taker}?", taker, giver),
            (f"Who got the {things[0]} from {giver}?", giver, taker),
        ]
    )
    return Story(interleave(rng, threads), question, _without(people, named), answer)


STORIES: dict[str, Callable[[random.Random], Story]] = {
    "qa1": where_is_person,
    "qa2": where_is_thing,
    "qa3": where_was_thing,
    "qa4": which_way,
    "qa5": who_gave,
}


def _move(rng: random.Random, person: str, room: str) -> str:
    return f"{person} {rng.choice(_MOVES)} the {room}."


def _take(rng: random.Random, person: str, thing: str) -> str:
    return f"{person} {rng.choice(_TAKES)} the {thing}."


def _round_trip(rng: random.Random, stops: Sequence[str]) -> list[str]:
    route = rng.sample(stops, len(stops))
    return [*route, route[0]]


def _without(words: Sequence[str], word: str) -> list[str]:
    return [each for each in words if each != word]
