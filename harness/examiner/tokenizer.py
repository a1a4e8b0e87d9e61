"""Validates the miner's `tokenizer.json`, and runs it in the examiner, away from miner code."""

import base64
import hashlib
import json
import math
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import tokenizers

from harness.protocol.report import RunFailed, TokenizerCard, TokenizerReport, TokenizerSource

MIN_VOCAB, MAX_VOCAB = 256, 262_144
MAX_TOKEN_CHARS = 1024
MAX_GROWTH = 1024
"""How many times longer a tokenizer's rules may make a text, which the examiner must hold."""
END_OF_TEXT = "<|endoftext|>"
PROBES = (
    "The ferry left at 7:45, and the harbour was quiet until it came back in the evening.",
    "def mean(values):\n    return sum(values) / len(values)\n",
    "If 3x + 12 = 27, then x = 5 and x^2 = 25.",
    "Naïve café owners in Zürich greet visitors: 你好, привет!",
)
"""The texts whose tokens make up the fingerprint. The first must also round-trip."""
SEVERAL_WORDS = re.compile(r"[^\W_]\s+[^\W_]")
Result = TypeVar("Result")


class Tokenizer:
    """A validated tokenizer. Text that it fails on becomes no tokens, and is charged as lost."""

    def __init__(
        self,
        data: bytes,
        *,
        source: TokenizerSource,
        eos_token_id: int | None,
        bos_token_id: int | None = None,
    ) -> None:
        self.data = data
        self.opening = [] if bos_token_id is None else [bos_token_id]
        """The tokens that a pretrained model expects before every text. They are never scored."""
        loaded: Any = _surviving(lambda: _load(data), "the library gives no reason")
        if isinstance(loaded, str):
            raise _unfit(f"it is not a tokenizer.json that tokenizers can read: {loaded[:300]}")
        self._backend: Any = loaded
        self._backend.no_truncation()
        self._backend.no_padding()
        self._backend.encode_special_tokens = True  # text that quotes `<s>` stays text
        vocab_size = self._check_bounds()
        if source == "default":
            eos_token_id = self._backend.token_to_id(END_OF_TEXT)
        if eos_token_id is not None and eos_token_id >= vocab_size:
            raise _unfit(f"its eos_token_id {eos_token_id} is outside the vocabulary")
        probes = [self.encode(probe) for probe in PROBES]
        if not all(probes) or not self.round_trips(probes[0], PROBES[0]):
            found = self.decode(probes[0])[:200]
            raise _unfit(
                f"it must encode any text, and give back {PROBES[0]!r} unchanged, not {found!r}"
            )
        listed = "".join(json.dumps(ids, separators=(",", ":")) + "\0" for ids in probes)
        self.report: TokenizerReport = TokenizerReport(
            source=source,
            id=hashlib.sha256(data).hexdigest(),
            vocab_size=vocab_size,
            eos_token_id=eos_token_id,
            fingerprint=hashlib.sha256(listed.encode()).hexdigest(),
            probe_tokens=sum(map(len, probes)),
            card=self._card(probes, vocab_size),
        )

    @classmethod
    def restore(cls, data: bytes, report: TokenizerReport) -> Self:
        """Load the tokenizer of a checkpoint, and check that it behaves as it did in training."""
        restored = cls(data, source=report.source, eos_token_id=report.eos_token_id)
        if restored.report.fingerprint != report.fingerprint:
            raise RunFailed("assets", "bad_checkpoint", "the tokenizer's fingerprint has changed")
        return restored

    def encode(self, text: str) -> list[int]:
        return _surviving(lambda: self._encode([text])[0], [])

    def encode_all(self, texts: list[str]) -> list[list[int]]:
        """Return each text's `encode`, on every core and without holding Python's lock."""
        return _surviving(lambda: self._encode(texts), []) or list(map(self.encode, texts))

    def _encode(self, texts: list[str]) -> list[list[int]]:
        found = self._backend.encode_batch_fast(texts, add_special_tokens=False)
        return [each.ids for each in found]

    def offsets(self, text: str) -> list[tuple[int, int]]:
        """Return the range of characters that each token of `encode(text)` stands for."""
        return _surviving(lambda: self._backend.encode(text, add_special_tokens=False).offsets, [])

    def decode(self, ids: Sequence[int]) -> str:
        return _surviving(lambda: self._backend.decode(list(ids), skip_special_tokens=False), "")

    def round_trips(self, ids: Sequence[int], text: str) -> bool:
        """Whether `ids` decode to `text`, give or take the leading space that many rules add."""
        decoded = self.decode(ids)
        return text in (decoded, f" {decoded}") or decoded == f" {text}"

    def _check_bounds(self) -> int:
        vocab: dict[str, int] = self._backend.get_vocab()
        vocab_size = max(vocab.values(), default=-1) + 1
        if not MIN_VOCAB <= vocab_size <= MAX_VOCAB:
            raise _unfit(f"it has {vocab_size} entries, outside {MIN_VOCAB} to {MAX_VOCAB}")
        if max(map(len, vocab)) > MAX_TOKEN_CHARS:
            raise _unfit(f"one of its tokens is over {MAX_TOKEN_CHARS} characters long")
        spec = json.loads(self._backend.to_str())
        if spec["model"].get("dropout"):
            raise _unfit("it has dropout, so it would not encode a text the same way twice")
        if _growth([spec["normalizer"], spec["pre_tokenizer"], spec["decoder"]]) > MAX_GROWTH:
            raise _unfit(f"its rules could make a text over {MAX_GROWTH} times as long")
        return vocab_size

    def _card(self, probes: Sequence[Sequence[int]], vocab_size: int) -> TokenizerCard:
        sampled = [self.decode([i]) for i in range(0, vocab_size, max(1, vocab_size // 4096))]
        per_byte = sum(map(len, probes)) / len("".join(PROBES).encode())
        round_trips = all(map(self.round_trips, probes, PROBES))
        multiword = sum(bool(SEVERAL_WORDS.search(text)) for text in sampled) / len(sampled)
        flags = {
            "extreme_compression": per_byte < 0.08,
            "multiword_tokens": multiword > 0.005,
            "lossy_roundtrip": not round_trips,
        }
        return TokenizerCard(
            probe_tokens_per_byte=per_byte,
            probe_roundtrip_ok=round_trips,
            vocab_sampled=len(sampled),
            vocab_multiword_frac=multiword,
            vocab_max_token_bytes=max(len(text.encode()) for text in sampled),
            flags=[flag for flag, raised in flags.items() if raised],
        )


def _load(data: bytes) -> Any:
    """Return the tokenizer, or the library's reason for refusing it."""
    try:
        return tokenizers.Tokenizer.from_buffer(data)
    except ValueError as error:
        return str(error)


def _growth(rules: Any) -> int:
    """Return an upper bound on the factor by which the rules, in turn, lengthen a text."""
    if isinstance(rules, list):
        return math.prod(map(_growth, rules))
    if not isinstance(rules, dict):
        return 1
    if rules.get("type") == "Precompiled":  # a trie, then the NUL-separated replacements
        table = base64.b64decode(rules["precompiled_charsmap"])
        replacements = table[4 + int.from_bytes(table[:4], "little") :].split(b"\0")
        return max(1, *map(len, replacements))
    inserted = str(rules.get("content") or rules.get("prepend") or "")
    doubles = rules.get("type") == "ByteLevel"
    return max(1, len(inserted), 2 * doubles) * _growth(list(rules.values()))


def _surviving(call: Callable[[], Result], fallback: Result) -> Result:
    """Return `fallback` if the call fails. A Rust panic in the library is not even an Exception."""
    try:
        return call()
    except (KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException:  # noqa: BLE001
        return fallback


def _unfit(cause: str) -> RunFailed:
    return RunFailed("tokenizer", "bad_tokenizer", f"the tokenizer cannot be used: {cause}")


if __name__ == "__main__":  # the intake's check: a tokenizer.json on standard input
    try:
        Tokenizer(sys.stdin.buffer.read(), source="tree", eos_token_id=None)
    except RunFailed as failed:
        print(failed)
