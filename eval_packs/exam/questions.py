"""A question as the battery asks it, whether it comes from a pack or from a generator."""

import hmac
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from eval_packs.pack.items import ChoiceItem, LineItem, WordItem
from harness.protocol.exam import Fit

Size = Literal["dev", "live"]
"""How much is asked: `live` follows the recipe, and `dev` takes a laptop seconds."""


@dataclass(frozen=True, kw_only=True)
class Question:
    """An item and its metric. A metric averages items by cluster, then by stratum, then overall."""

    group: str
    task: str
    """With `group` and the item's `row`, this is unique in an exam."""
    metric: str
    cluster: str
    item: ChoiceItem | WordItem | LineItem
    stratum: str = ""
    fit: Fit | None = None
    length: int | None = None
    """The context length that the question counts towards in L*."""


def choice_item(row: int, context: str, choices: Sequence[str], gold: int) -> ChoiceItem:
    """Returns an item whose choices follow the context after a space and are scored by length."""
    pairs = [(context, f" {choice}") for choice in choices]
    return ChoiceItem(row=row, pairs=pairs, divisors=[len(each) for each in choices], gold=gold)


def rng_for(seed: bytes, *purpose: object) -> random.Random:
    """Returns a separate generator for each purpose, so asking for more items changes no others."""
    return random.Random(hmac.digest(seed, "/".join(map(str, purpose)).encode(), "sha256"))
