"""Stories in the manner of bAbI's first five tasks, which BABILong scatters through books."""

import itertools
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from eval_packs.groups.g5_long_context.puzzle import Puzzle, Slot, interleave

PEOPLE = ("Ana", "Ben", "Eli", "Ida", "Jon", "Leo", "Mia", "Nora", "Omar", "Rosa", "Sam", "Theo")
ROOMS = ("attic", "barn", "cellar", "garden", "hall", "kitchen", "porch", "shed", "stable")
THINGS = ("basket", "coin", "drum", "kite", "lamp", "rope")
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
        walks[i].insert(0, _move(rng, people[i], rng.choice(rooms[:i] + rooms[i + 1 :])))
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
    """Two people each carry a thing to the same three rooms, always coming from a different one."""
    rooms, things = rng.sample(ROOMS, len(ROOMS)), rng.sample(THINGS, 2)
    origins, goals = rooms[:CAST], rooms[CAST:]
    legs = [list(zip(origins[i::2], rng.sample(goals, len(goals)), strict=True)) for i in range(2)]
    walks = []
    for person, thing, own in zip(rng.sample(PEOPLE, 2), things, legs, strict=True):
        route = [*itertools.chain(*own), rng.choice(origins)]
        first, *rest = (_move(rng, person, room) for room in route)
        walks.append([first, _take(rng, person, thing), *rest])
    origin, goal = rng.choice(legs[0])
    question = f"Where was the {things[0]} just before the {goal}?"
    return Story(interleave(rng, walks), question, origins, origin)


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
    """Half the people each give away two kinds of thing, and the others each get one of both."""
    people, things = rng.sample(PEOPLE, 2 * CAST), rng.sample(THINGS, 2)
    givers, takers = people[:CAST], people[CAST:]
    gifts = [
        (giver, thing, taker)
        for thing in things
        for giver, taker in zip(givers, rng.sample(takers, CAST), strict=True)
    ]
    rng.shuffle(gifts)
    facts = [f"{giver} {rng.choice(_GIVES)} a {thing} to {taker}." for giver, thing, taker in gifts]
    giver, thing, taker = rng.choice(gifts)
    return rng.choice(
        [
            Story(facts, f"Who gave a {thing} to {taker}?", givers, giver),
            Story(facts, f"Who got a {thing} from {giver}?", takers, taker),
        ]
    )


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
