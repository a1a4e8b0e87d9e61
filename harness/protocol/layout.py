"""Where each document of a run lies in its folder on the pod."""

from pathlib import Path

from harness.protocol.order import Phase

CHECKPOINT_INDEX = "checkpoint.index.json"
TOKENIZER_FILE = "tokenizer.json"


class RunFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.order = root / "order.json"
        self.host = root / "host.json"
        self.tree = root / "tree"
        """The patched pin, or the files of a pretrained model."""
        self.default_tokenizer = root / "default_tokenizer.json"
        self.exam = root / "exam.json"
        self.checkpoint = root / "checkpoint"
        self.dependencies = root / "dependencies"
        """The miner's installed packages. Only jails import from this folder."""
        self.token_counts = root / "token_counts.npy"
        self.scratch = root / "scratch"
        self.snapshots = root / "snapshots"
        self.snapshot_list = root / "snapshots.json"
        self.results = root / "results"
        """Everything that the master harvests, except for the checkpoint."""
        self.training = self.results / "training.json"
        self.responses = self.results / "responses.json"

    def snapshot(self, number: int) -> Path:
        return self.snapshots / f"{number:02}"

    def status(self, phase: Phase) -> Path:
        return self.results / f"{phase}.status.json"

    def notes(self, phase: Phase) -> Path:
        return self.results / f"{phase}.notes.json"

    def log(self, phase: Phase) -> Path:
        """Return the file of what miner code printed. Nothing is ever parsed from it."""
        return self.results / f"{phase}.log"
