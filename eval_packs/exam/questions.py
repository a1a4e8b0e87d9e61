"""A question as the battery asks it, whether it comes from a pack or from a generator."""

import hmac
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from eval_packs.pack.items import ChoiceItem, LineItem, WordItem
from harness.protocol.exam import Fit

Size = Literal["dev", "live"]
"""How much is asked: `live` as the recipe says, `dev` what a laptop answers in seconds."""


@dataclass(frozen=True, kw_only=True)
class Question:
    """A metric is the mean over its strata of the mean over their clusters of its items."""

    group: str
    task: str
    """With `group` and the item's `row`, this is unique in an exam."""
    metric: str
    cluster: str
    item: ChoiceItem | WordItem | LineItem
    stratum: str = ""
    fit: Fit | None = None
    length: int | None = None
    """The length on the grid that it counts towards in L*."""


def choice_item(row: int, context: str, choices: Sequence[str], gold: int) -> ChoiceItem:
    """Each choice follows the context after one space, and is scored by its own characters."""
    pairs = [(context, f" {choice}") for choice in choices]
    return ChoiceItem(row=row, pairs=pairs, divisors=[len(each) for each in choices], gold=gold)


def rng_for(seed: bytes, *purpose: object) -> random.Random:
    """A generator of its own for each item, so that asking for more items changes none."""
    return random.Random(hmac.digest(seed, "/".join(map(str, purpose)).encode(), "sha256"))
