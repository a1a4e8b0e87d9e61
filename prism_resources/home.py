from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class RunFiles:
    checkpoint: Path
    """The parked weights and tokenizer."""
    exam: Path
    """The exam and its key, from when they are drawn until the harvest."""
    traces: Path
    """Inference traces. They show answers, so they are kept out of the public metrics."""
    evidence: Path
    """The frozen harvest."""

    @property
    def papers(self) -> Path:
        """The checkpoint's manifest and receipt."""
        return self.checkpoint.with_suffix(".receipt")
