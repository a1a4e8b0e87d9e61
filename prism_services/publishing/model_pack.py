"""Gathers the files of a published model. Miner code is copied as bytes, and never imported."""

import contextlib
import hashlib
import json
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import harness
from harness.corpus import file_sha256
from harness.examiner.train.building import plain_context
from harness.protocol.layout import CHECKPOINT_INDEX, TOKENIZER_FILE, RunFolder
from harness.protocol.order import Submitted
from harness.protocol.report import CheckpointIndex
from prism_core.submission import Json
from prism_resources.deployment import Deployment
from prism_resources.pin.tree import list_tree
from prism_resources.publishers import Files
from prism_resources.runs import Run
from prism_services.publishing.model_card import Figures, model_card
from prism_services.runs.checkpoints import verify_parked
from prism_services.runs.orders import staged_inputs

WRAPPER = Path(__file__).with_name("modeling_prism.py")
HARNESS = Path(harness.__file__).parent
RUNTIME = ("__init__.py", "protocol/__init__.py", "protocol/frames.py", "runner/**/*.py")
"""The part of the harness that rebuilt the model for its exam, and that miner code may import."""
MAX_SOURCES, MAX_SOURCE_BYTES = 64, 1 << 20
"""For the copies under `sources/`, which are only for reading. On GitHub each is a commit."""
PLAIN_PATH = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*", re.ASCII)


@contextlib.contextmanager
def model_pack(deployment: Deployment, run: Run, figures: Figures) -> Iterator[Files]:
    """Yields the files. Raises OperatorFault unless the parked checkpoint matches its receipt."""
    verify_parked(deployment.home, run)
    parked = deployment.home.run_files(run).checkpoint
    index = CheckpointIndex.read(parked / CHECKPOINT_INDEX)
    bundle = deployment.store.bundle(run.submission_id)
    # Named here, so that no name from a pod can take the place of another file.
    shards = {f"weights-{n:02}.safetensors": parked / s.name for n, s in enumerate(index.shards)}
    with staged_inputs(deployment, run.order, bundle) as inputs:
        files: dict[str, bytes | Path] = {
            "automodel.base": f"{bundle.pin_id}\n".encode(),
            "automodel.patch": bundle.patch,
            "prism.toml": (bundle.prism_toml or "").encode(),
            **_sources(deployment.pin.check(bundle).files),
            "tree.zip": _archive(inputs),
            **shards,
            TOKENIZER_FILE: parked / index.tokenizer_file.name,
            "tokenizer_config.json": _json({"tokenizer_class": "PreTrainedTokenizerFast"}),
            "config.json": _json(_config(run.subject, index, list(shards))),
            WRAPPER.name: WRAPPER.read_bytes(),
        }
        artifact = {
            "format": 1,
            "submission_id": run.submission_id,
            "checkpoint_sha256": run.checkpoint_sha256,
            "sha256": {name: _sha256(content) for name, content in files.items()},
        }
        yield {
            **files,
            "ARTIFACT.json": _json(artifact),
            "METRICS.json": _json(figures.model_dump(mode="json")),
            "README.md": model_card(figures),
        }


def _config(subject: Submitted, index: CheckpointIndex, shards: list[str]) -> Json:
    return {
        "model_type": "prism",
        "architectures": ["PrismForCausalLM"],
        "auto_map": {
            "AutoConfig": f"{WRAPPER.stem}.PrismConfig",
            "AutoModelForCausalLM": f"{WRAPPER.stem}.PrismForCausalLM",
        },
        "vocab_size": index.tokenizer.vocab_size,
        "eos_token_id": index.tokenizer.eos_token_id,
        "prism": {
            "format": 1,
            "ctx": plain_context(subject, {"tree": "tree"}),
            "shards": [{"name": name} for name in shards],
            "aliases": index.aliases,
        },
    }


def _sources(touched: Mapping[str, bytes]) -> dict[str, bytes]:
    shown = [
        path
        for path in sorted(touched)
        if PLAIN_PATH.fullmatch(path) and len(touched[path]) <= MAX_SOURCE_BYTES
    ]
    return {f"sources/{path}": touched[path] for path in shown[:MAX_SOURCES]}


def _archive(inputs: RunFolder) -> Path:
    """The whole patched tree, because a patch may import or open any file of the pin.

    It holds no dates, so the same model gives the same bytes and is not uploaded twice.
    """
    members = {
        **{f"tree/{name}": inputs.tree / name for name in list_tree(inputs.tree)},
        **{
            f"harness/{path.relative_to(HARNESS)}": path
            for pattern in RUNTIME
            for path in HARNESS.glob(pattern)
        },
        "default_tokenizer.json": inputs.default_tokenizer,
    }
    destination = inputs.root / "tree.zip"
    with zipfile.ZipFile(destination, "w") as archive:
        for name, path in sorted(members.items()):
            archive.writestr(zipfile.ZipInfo(name), path.read_bytes(), zipfile.ZIP_DEFLATED)
    return destination


def _json(document: Json) -> bytes:
    return f"{json.dumps(document, indent=1)}\n".encode()


def _sha256(content: bytes | Path) -> str:
    return (
        file_sha256(content) if isinstance(content, Path) else hashlib.sha256(content).hexdigest()
    )
