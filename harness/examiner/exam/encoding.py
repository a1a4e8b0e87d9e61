"""Turns requests into token ids. Long contexts are prepared while the model answers others."""

import contextlib
import functools
import math
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from harness.examiner.exam.candidate import Span
from harness.examiner.exam.fitting import Fitter
from harness.examiner.tokenizer import Tokenizer
from harness.protocol.exam import Choices, Generate

RAW_NATS_PER_BYTE = 8 * math.log(2)
"""The cost of uncompressed text, which is charged where the tokenizer loses some of a text."""
DECODED_TOKENS = 1024
"""How much of a context is decoded with a choice, to see that the choice survives."""

Charged = tuple[Span, float]
"""A choice's span, and the nats that it is charged if it does not round-trip."""


def encode_pair(
    tokenizer: Tokenizer,
    context: str,
    continuation: str,
    encode: Callable[[str], Sequence[int]] | None = None,
) -> Charged:
    encode = encode or tokenizer.encode
    stem = context.rstrip()
    continuation = context[len(stem) :] + continuation
    stem_ids, ids = array("i", encode(stem)), array("i", encode(stem + continuation))
    if len(ids) <= len(stem_ids) or ids[: len(stem_ids)] != stem_ids:  # a token spans the join
        ids = stem_ids + array("i", tokenizer.encode(continuation))
    if stem_ids:
        at = max(0, len(stem_ids) - DECODED_TOKENS)
        survived = tokenizer.decode(ids[at:]) == tokenizer.decode(stem_ids[at:]) + continuation
    else:
        survived = tokenizer.round_trips(ids, continuation)
    opening = tokenizer.opening or ([] if stem_ids else [tokenizer.report.eos_token_id or 0])
    charge = 0.0 if survived else RAW_NATS_PER_BYTE * len(continuation.encode())
    return Span(array("i", opening) + ids, len(opening) + len(stem_ids)), charge


class Encoder:
    def __init__(self, tokenizer: Tokenizer, fillers: Mapping[str, Sequence[str]] = {}) -> None:
        self._tokenizer, self._fitter = tokenizer, Fitter(tokenizer, fillers)
        self._prompts: dict[str, Future[list[int]]] = {}
        self._choices: dict[str, Future[list[Charged]]] = {}

    @contextlib.contextmanager
    def preparing(self, requests: Iterable[object]) -> Iterator[None]:
        """Encode the long requests in a thread, in the order that they will be asked."""
        long = [each for each in requests if isinstance(each, Choices | Generate) and each.fit]
        thread = ThreadPoolExecutor(1)
        try:
            self._prompts = {
                each.id: thread.submit(self._encode_prompt, each)
                for each in long
                if isinstance(each, Generate)
            }
            self._choices = {
                each.id: thread.submit(self._encode_choices, each)
                for each in long
                if isinstance(each, Choices)
            }
            yield
        finally:
            thread.shutdown(cancel_futures=True)

    def prompt(self, request: Generate) -> list[int]:
        prepared = self._prompts.pop(request.id, None)
        return prepared.result() if prepared else self._encode_prompt(request)

    def choices(self, request: Choices) -> list[Charged]:
        prepared = self._choices.pop(request.id, None)
        return prepared.result() if prepared else self._encode_choices(request)

    def _encode_prompt(self, request: Generate) -> list[int]:
        if request.fit is None:
            return self._tokenizer.opening + self._tokenizer.encode(request.prompt)
        prefix = self._fitter.prefix(request.fit, request.prompt)
        return [*self._tokenizer.opening, *self._fitter.encode(prefix + request.prompt)]

    def _encode_choices(self, request: Choices) -> list[Charged]:
        prefix = self._fitter.prefix(request.fit, request.pairs[0][0]) if request.fit else ""
        once = functools.cache((self._fitter if request.fit else self._tokenizer).encode)
        return [
            encode_pair(self._tokenizer, prefix + context, rest, once)
            for context, rest in request.pairs
        ]
