"""The dev profile's corpus: short stories and explanations, generated so that none is downloaded.

Most slots of most sentences are filled at random. That sets a floor under any honest model's loss,
well above the 1 bit a token at which a run is taken to have seen its labels.
"""

import re
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

DOCUMENTS = 2400

_SHORTEST, _LONGEST_TARGET = 400, 1150  # characters; the closing sentences come on top
_SLOT = re.compile(r"\{(\w+)(?::(\w+))?\}")


def write_dev_corpus(path: Path) -> None:
    """Writes a Parquet file with one `text` column. The file appears whole or not at all."""
    import pyarrow
    from pyarrow import parquet

    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as scratch:
        partial = Path(scratch, path.name)
        parquet.write_table(pyarrow.table({"text": dev_texts()}), partial, compression="zstd")
        partial.replace(path)


def dev_texts() -> list[str]:
    writer = _Writer()
    return [writer.document() for _ in range(DOCUMENTS)]


class _Writer:
    """Expands `dev_grammar.toml`. It avoids `random`, whose draws may change with Python."""

    def __init__(self) -> None:
        grammar = tomllib.loads(Path(__file__).with_name("dev_grammar.toml").read_text("utf-8"))
        self._options: dict[str, list[str]] = {
            **{name: words.split() for name, words in grammar["words"].items()},
            **grammar["phrases"],
        }
        self._roles: dict[str, str] = {}
        self._state = 0x505249534D

    def document(self) -> str:
        self._roles.clear()
        form = self._pick("form")
        target = _SHORTEST + self._below(_LONGEST_TARGET - _SHORTEST)
        text = self._sentence(f"{form}_opening")
        while len(text) < target:
            text += ("\n\n" if self._below(6) == 0 else " ") + self._sentence(f"{form}_middle")
        return f"{text} {self._sentence(f'{form}_ending')}"

    def _sentence(self, rule: str) -> str:
        text = re.sub(r"\b([Aa]) (?=[aeiou])", r"\1n ", self._expand(rule))
        return text[0].upper() + text[1:]

    def _expand(self, rule: str) -> str:
        return _SLOT.sub(self._fill, self._pick(rule))

    def _fill(self, slot: re.Match[str]) -> str:
        rule, role = slot.groups()
        if role is None:
            return self._expand(rule)
        while role not in self._roles:
            if (word := self._expand(rule)) not in self._roles.values():
                self._roles[role] = word
        return self._roles[role]

    def _pick(self, rule: str) -> str:
        options = self._options[rule]
        return options[self._below(len(options))]

    def _below(self, bound: int) -> int:
        """Draws from the high bits of a 64-bit linear congruential generator (Knuth's MMIX)."""
        self._state = (self._state * 6364136223846793005 + 1442695040888963407) % 2**64
        return (self._state * bound) >> 64
