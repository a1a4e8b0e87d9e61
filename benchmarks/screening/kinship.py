"""Which model files are related, by what their authors wrote down and never by our score."""

import re
from collections import defaultdict
from collections.abc import Sequence

from benchmarks.screening.honest import ModelFile, stem, transformers_root

SOURCE = re.compile(rb"(?:\bmodels\.|from \.\.)(\w+)")
"""In `# Copied from transformers.models.llama...` and in imports from another family."""


class Kinship:
    def __init__(self, files: Sequence[ModelFile]) -> None:
        root = transformers_root()
        families = {file.family for file in files} - {"auto"}
        self.parents: dict[str, set[str]] = defaultdict(set)
        for file in files:
            modular = (root / file.path).parent.glob("modular_*.py")
            for text in (file.source, *(path.read_bytes() for path in modular)):
                self.parents[file.family] |= {n.decode() for n in SOURCE.findall(text)} & families
        self.lineage = {file.family: self._ancestors(file.family) for file in files}

    def are_close(self, one: str, other: str) -> bool:
        """Two versions of a model, or one that names the other as its source."""
        return stem(one) == stem(other) or one in self.parents[other] or other in self.parents[one]

    def are_related(self, one: str, other: str) -> bool:
        """Close, or with any ancestor in common."""
        return self.are_close(one, other) or bool(self.lineage[one] & self.lineage[other])

    def _ancestors(self, family: str) -> set[str]:
        found = {family}
        while more := {parent for each in found for parent in self.parents[each]} - found:
            found |= more
        return found
