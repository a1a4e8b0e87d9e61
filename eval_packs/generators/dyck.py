"""Which bracket closes next in a nested sequence."""

from random import Random

from eval_packs.generators.puzzle import Puzzle

_BRACKETS = ("()", "[]", "{}")


def next_closer(rng: Random, *, kinds: int, pairs: int) -> Puzzle:
    """A sequence of `pairs` opened brackets, of which one of each kind is still open.

    Counting cannot tell which is innermost. Closed pairs of every kind come first and last, so
    neither can the order in which kinds first or last appear. Only closers are offered, since any
    opener would be a valid continuation too.
    """
    brackets = rng.sample(_BRACKETS, kinds)  # outermost first
    closed = [list(brackets), *([] for _ in range(kinds - 1)), list(brackets)]
    for _ in range(pairs - 3 * kinds):
        rng.choice(closed).append(rng.choice(brackets))
    text = _balanced(rng, closed[0])
    for pair, inside in zip(brackets, closed[1:], strict=True):
        text += pair[0] + _balanced(rng, inside)
    closers = [pair[1] for pair in brackets]
    return Puzzle(f"Close the brackets: {' '.join(text)}", closers, closers[-1])


def _balanced(rng: Random, pairs: list[str]) -> str:
    """The pairs in a random order and nesting."""
    text = ""
    for pair in rng.sample(pairs, len(pairs)):
        place = rng.randrange(len(text) + 1)
        text = text[:place] + pair + text[place:]
    return text
