"""Refuses a `tokenizer/` folder whose files alone show that it cannot be used on the pod."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path, PurePosixPath

import harness
from prism_core.errors import OperatorFault, Refusal
from prism_core.screening.code_not_data import TOKENIZER_FOLDER as FOLDER
from prism_core.screening.source import Delta

MAX_FILES, MAX_BYTES = 12, 8 << 20
SUFFIXES = (".json", ".txt", ".model", ".vocab", ".merges", ".bpe", ".jinja")
TRIAL_S = 20


def check_tokenizer(delta: Delta) -> None:
    """Raises Refusal. A kit without the `tokenizers` library checks only names, sizes and JSON."""
    files = {PurePosixPath(p): data for p, data in delta.files.items() if p.startswith(FOLDER)}
    if not files:
        return
    if odd := [path for path in files if path.suffix not in SUFFIXES]:
        raise _refusal(f"it holds {odd[0]}, and may hold only {' '.join(SUFFIXES)}")
    if len(files) > MAX_FILES or sum(map(len, files.values())) > MAX_BYTES:
        raise _refusal(f"it is over {MAX_FILES} files or {MAX_BYTES >> 20} MiB")
    for path in (path for path in files if path.suffix == ".json"):
        try:
            json.loads(files[path].decode())
        except (ValueError, RecursionError) as error:
            raise _refusal(f"{path} is not JSON in plain UTF-8: {error}") from None
    whole = files.get(PurePosixPath(FOLDER, "tokenizer.json"))
    if whole is None and not any("vocab" in p.name or p.suffix == ".model" for p in files):
        raise _refusal("it holds no tokenizer.json, and no vocabulary to make one from")
    if whole is not None and importlib.util.find_spec("tokenizers"):
        _try_out(whole)


def _try_out(data: bytes) -> None:
    """Apply the examiner's own checks, in a process that can be ended: patterns may never stop."""
    try:
        trial = subprocess.run(
            [sys.executable, "-P", "-m", "harness.examiner.tokenizer"],
            input=data,
            capture_output=True,
            env={"PYTHONPATH": str(Path(harness.__file__).parent.parent), "PYTHONUTF8": "1"},
            timeout=TRIAL_S,
        )
    except subprocess.TimeoutExpired:
        raise _refusal(f"it takes over {TRIAL_S} s to load and to encode four sentences") from None
    if trial.returncode:
        raise OperatorFault(f"the check of a tokenizer ended with exit status {trial.returncode}")
    if cause := trial.stdout.decode().strip():
        raise Refusal("patch", f"{FOLDER}tokenizer.json: {cause}.")


def _refusal(cause: str) -> Refusal:
    return Refusal("patch", f"The folder {FOLDER} cannot be used: {cause}.")
