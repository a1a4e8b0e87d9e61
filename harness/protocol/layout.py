"""Where each document of a run lies in its folder on the pod."""

from dataclasses import dataclass
from pathlib import Path

from harness.protocol.order import Phase

CHECKPOINT_INDEX = "checkpoint.index.json"
TOKENIZER_FILE = "tokenizer.json"


@dataclass(frozen=True)
class RunFolder:
    root: Path

    @property
    def order(self) -> Path:
        return self.root / "order.json"

    @property
    def host(self) -> Path:
        return self.root / "host.json"

    @property
    def tree(self) -> Path:
        """The patched pin, or the files of a pretrained model."""
        return self.root / "tree"

    @property
    def default_tokenizer(self) -> Path:
        return self.root / "default_tokenizer.json"

    @property
    def exam(self) -> Path:
        return self.root / "exam.json"

    @property
    def checkpoint(self) -> Path:
        return self.root / "checkpoint"

    @property
    def dependencies(self) -> Path:
        """The miner's installed packages. Only jails import from it."""
        return self.root / "dependencies"

    @property
    def results(self) -> Path:
        """Everything that the master harvests, but for the checkpoint."""
        return self.root / "results"

    @property
    def training(self) -> Path:
        return self.results / "training.json"

    @property
    def responses(self) -> Path:
        return self.results / "responses.json"

    @property
    def token_counts(self) -> Path:
        return self.root / "token_counts.npy"

    @property
    def scratch(self) -> Path:
        return self.root / "scratch"

    @property
    def snapshots(self) -> Path:
        return self.root / "snapshots"

    @property
    def snapshot_list(self) -> Path:
        return self.root / "snapshots.json"

    def snapshot(self, number: int) -> Path:
        return self.snapshots / f"{number:02}"

    def status(self, phase: Phase) -> Path:
        return self.results / f"{phase}.status.json"

    def notes(self, phase: Phase) -> Path:
        return self.results / f"{phase}.notes.json"

    def log(self, phase: Phase) -> Path:
        """What miner code printed. Nothing is ever parsed from it."""
        return self.results / f"{phase}.log"
