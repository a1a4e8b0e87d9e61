"""The miner's tokenizer as data, run by the examiner and never beside miner code."""

from collections.abc import Sequence
from typing import Self

import tokenizers

from harness.protocol.report import RunFailed, TokenizerReport, TokenizerSource

MIN_VOCAB, MAX_VOCAB = 256, 262_144
END_OF_TEXT = "<|endoftext|>"


class Tokenizer:
    def __init__(self, data: bytes, *, source: TokenizerSource, eos_token_id: int | None) -> None:
        self.data = data
        try:
            self._backend = tokenizers.Tokenizer.from_buffer(data)
        except ValueError as error:
            raise _unfit(f"it is not a readable tokenizer.json: {error}") from None
        self._backend.no_truncation()
        self._backend.no_padding()
        vocab_size = max(self._backend.get_vocab().values(), default=-1) + 1
        if not MIN_VOCAB <= vocab_size <= MAX_VOCAB:
            raise _unfit(f"it has {vocab_size} entries, outside {MIN_VOCAB} to {MAX_VOCAB}")
        if source == "default":
            eos_token_id = self._backend.token_to_id(END_OF_TEXT)
        if eos_token_id is not None and eos_token_id >= vocab_size:
            raise _unfit(f"its eos_token_id {eos_token_id} is outside the vocabulary")
        self.report = TokenizerReport(
            source=source, vocab_size=vocab_size, eos_token_id=eos_token_id
        )

    @classmethod
    def restore(cls, data: bytes, report: TokenizerReport) -> Self:
        return cls(data, source=report.source, eos_token_id=report.eos_token_id)

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self._backend.encode(text, add_special_tokens=False).ids
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        text: str = self._backend.decode(list(ids), skip_special_tokens=False)
        return text


def _unfit(cause: str) -> RunFailed:
    return RunFailed("tokenizer", "bad_tokenizer", f"the tokenizer cannot be used: {cause}"[:1000])
