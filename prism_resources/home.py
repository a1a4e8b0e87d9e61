"""Names every path under a deployment's home, which is the folder that PRISM_HOME gives."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock

from prism_resources.files import write_file
from prism_resources.runs import Run
from prism_resources.settings import Settings

PodGroup = Literal["pods", "audits", "evals", "rehearsals"]
"""What a pod on the operator's own machine is for. Each group has a folder of its own."""
NOT_BACKED_UP = (
    "prism.sqlite", "dagster", "logs", "locks", "staging", "pods", "audits", "evals", "duties", ".",
)  # fmt: skip
"""How the names of the store, of history and of work in progress begin."""


@dataclass(frozen=True)
class RunFiles:
    checkpoint: Path
    """The parked weights and tokenizer."""
    exam: Path
    """The exam and its key, from when they are drawn until the harvest."""
    traces: Path
    """Inference traces. They show answers, so they are kept out of the public metrics."""
    evidence: Path
    """The frozen results of the pod."""

    @property
    def receipts(self) -> Path:
        """The folder of the checkpoint's manifest and receipt."""
        return self.checkpoint.with_suffix(".receipt")

    @property
    def incoming(self) -> Path:
        """The files of a checkpoint that have come home so far."""
        return self.checkpoint.with_suffix(".incoming")

    @property
    def playground_journal(self) -> Path:
        return self.checkpoint.with_name("playground.jsonl")

    def evidence_of(self, audit_id: int | None) -> Path:
        """Returns the folder of an audit's exam of this checkpoint or, for None, of the run."""
        name = f"{self.evidence.name}-audit-{audit_id}" if audit_id else self.evidence.name
        return self.evidence.with_name(name)


class Home:
    """The paths of a home. No file is touched to name them, and some may be set to lie outside."""

    def __init__(self, settings: Settings) -> None:
        self.root = root = settings.home.resolve()
        self.sqlite = root / "prism.sqlite"
        self.local_chain = root / "chain.json"
        self.dagster = root / "dagster"
        self.dagster_overrides = root / "overrides.dagster.yaml"
        self.logs = root / "logs"
        self.lake = root / "lake"
        self.withheld_lake = root / "withheld"
        self.pins = root / "pins"
        self.packs = root / "packs"
        self.tokenizers = root / "tokenizers"
        self.fingerprints = root / "fingerprints"
        self.public_patches = settings.public_patches_dir or root / "public-patches"
        self.efforts = root / "efforts"
        self.duties = root / "duties"
        self.plots = root / "plots"
        self.dev_corpus = root / "corpus" / "dev.parquet"
        self.chunk_results = root / "staging" / "chunks"
        self.backup_scratch = root / "staging" / "backup"
        self.checkpoints = settings.artifact_dir or root / "artifacts"
        self.vault = settings.payer_vault_dir or root / "vault"

    def make(self) -> None:
        """Creates the home, closed to other users because it holds seeds and answer keys."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)

    def run_files(self, run: Run) -> RunFiles:
        own = Path(run.submission_id, f"run-{run.id}")
        return RunFiles(
            checkpoint=self.checkpoints / own,
            exam=self.root / "exams" / run.pod_id,
            evidence=self.root / "evidence" / own,
            traces=self.root / "traces" / own.with_suffix(".json"),
        )

    def split_corpus(self, name: str) -> Path:
        """Returns the folder of a dev corpus's two parts: the rows to train on, and the rest."""
        return self.root / "corpus" / name

    def sealed_text(self, sha256: str) -> Path:
        return self.root / "sealed" / f"{sha256}.json"

    def former_epochs(self, until_ms: int) -> Path:
        """Returns the file that keeps the epochs and leaves of a chain that the store has left."""
        return self.root / "former-epochs" / f"until-{until_ms}.json"

    def local_pods(self, group: PodGroup) -> Path:
        return self.root / group

    def provider_state(self, backend: str) -> Path:
        """Returns the folder where a remote backend records what it has rented or started."""
        return self.root / "remote" / backend

    def reference(self, model: str, pack_digest: str) -> Path:
        """Returns the file of a pretrained model's grades on one pack."""
        return self.root / "references" / pack_digest / f"{_file_name(model)}.json"

    def publishing_marker(self, target: str) -> Path:
        """Returns the file that exists for as long as a publishing target may be half written."""
        return self.root / "publishing" / _file_name(target)

    def backed_up(self) -> dict[str, Path]:
        """Returns the files and folders that a backup holds, by their names in the backup."""
        apart = self.checkpoints.resolve(), self.vault.resolve()
        names = {path.name for path in self.root.iterdir() if path.resolve() not in apart}
        names = (names | {"artifacts", "vault"}) - {"lost+found"}
        places = {
            name: self.restored_to(name) for name in names if not name.startswith(NOT_BACKED_UP)
        }
        return {name: path for name, path in places.items() if path.exists()}

    def restored_to(self, name: str) -> Path:
        return {"artifacts": self.checkpoints, "vault": self.vault}.get(name, self.root / name)

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yields a temporary folder on the home's disk, so that large files move in by renaming."""
        (self.root / "staging").mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.root / "staging") as folder:
            yield Path(folder)

    def lock(self, name: str, *, timeout_s: float = -1) -> FileLock:
        """Returns a lock that one process holds at a time, and that is freed when it dies."""
        (self.root / "locks").mkdir(exist_ok=True)
        return FileLock(self.root / "locks" / name, timeout=timeout_s)

    @contextlib.contextmanager
    def keeping_checkpoints(self, progress: Callable[[str], None]) -> Iterator[None]:
        """Holds the lock by which backups and prunings take turns."""
        lock = self.lock("checkpoints")
        try:
            held = lock.acquire(timeout=0)
        except TimeoutError:
            progress("waiting for another backup or pruning to end")
            held = lock.acquire()
        with held:
            yield

    def own_key(self, name: str, make: Callable[[], str] = lambda: os.urandom(32).hex()) -> Path:
        """Returns the file of a key that the settings do not name, and makes the key once."""
        path = self.root / f"{name}.key"
        with self.lock("keys"):
            if not path.exists():
                write_file(path, make().encode(), mode=0o600)
        return path


def _file_name(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
