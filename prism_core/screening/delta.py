"""What a patch did to the pin."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Delta:
    files: Mapping[str, bytes] = field(repr=False)
    """Each touched file as it is afterwards. Deleted and renamed-away paths are absent."""
    before: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """The pin's version of each file that the patch changed, renamed, copied or deleted."""
    entry: str | None = None
