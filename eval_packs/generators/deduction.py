"""Following if-then rules from a fact, in the manner of ProofWriter."""

from itertools import pairwise
from random import Random

from eval_packs.generators.puzzle import Puzzle, yes_or_no

_NAMES = ("Anne", "Bob", "Dave", "Erin", "Fred", "Gary", "Jane", "Lucy")
_TRAITS = ("big", "bold", "calm", "cold", "fast", "kind", "loud", "nice", "rich", "shy", "tall")


def rule_chain(rng: Random, *, depth: int) -> Puzzle:
    """Two people each start a chain of `depth` rules; the question names the end of either.

    A "no" is thus about a trait that the text mentions just as it does the trait of a "yes".
    """
    names = rng.sample(_NAMES, 2)
    traits = rng.sample(_TRAITS, 2 * (depth + 1))
    chains = traits[: depth + 1], traits[depth + 1 :]
    facts = [f"{name} is {chain[0]}." for name, chain in zip(names, chains, strict=True)]
    rules = [f"If someone is {a}, they are {b}." for chain in chains for a, b in pairwise(chain)]
    rng.shuffle(rules)
    person, asked = rng.randrange(2), rng.randrange(2)
    question = f"Does it follow that {names[person]} is {chains[asked][-1]}?"
    return yes_or_no(" ".join(facts + rules), question, person == asked)
