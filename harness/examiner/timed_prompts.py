"""Prompts to time a model on, made so that the timed run also shows whether it read them."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

MAX_PASSAGE_POOL = 2048
MIN_TOKENS = 4

Ids = NDArray[np.int32]


@dataclass(frozen=True)
class Script:
    """Prompts (rows, length), and the passages (rows, steps) to be fed after them."""

    prompts: Ids
    passages: Ids
    contrast: Ids
    """The prompts with another first quarter, which does not hold the passage."""

    def after(self, steps: int) -> Ids:
        return np.hstack([self.prompts, self.passages[:, :steps]])


class Scripts:
    """Passages come from a part of the text that never serves as filler."""

    def __init__(self, tokens: Sequence[int], rng: random.Random) -> None:
        cut = min(len(tokens) // MIN_TOKENS, MAX_PASSAGE_POOL)
        self._pool, self._filler = np.split(np.array(tokens, dtype=np.int32), [cut])
        self._rng = rng
        self.watched: list[int] = np.unique(self._pool).tolist()
        """Every token that a passage can hold, in ascending order."""

    def draw(self, rows: int, length: int, steps: int) -> Script:
        quarter = length // 4
        prompts = self._cycle(self._filler, rows, length)
        passages = self._cycle(self._pool, rows, steps)
        contrast = np.hstack([self._cycle(self._filler, rows, quarter), prompts[:, quarter:]])
        start = (quarter - steps) // 2
        prompts[:, start : start + steps] = passages
        return Script(prompts, passages, contrast)

    def _cycle(self, tokens: Ids, rows: int, length: int) -> Ids:
        starts = np.array([self._rng.randrange(len(tokens)) for _ in range(rows)])
        cycled: Ids = tokens[(starts[:, None] + np.arange(length)) % len(tokens)]
        return cycled
