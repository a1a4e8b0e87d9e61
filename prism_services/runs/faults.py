"""Says whose fault a failed job is. The stage that it failed at decides, never a log's words."""

from pathlib import Path

from harness.protocol.report import Stage
from prism_core.lifecycle import IN_EXAM, INSTALL_DEPS, OPERATOR, TRAIN_SCRIPT, Fault

LOG_TAIL_CHARS = 3000
FAULTS: dict[Stage, Fault] = {
    "examiner": OPERATOR,
    "host": OPERATOR,
    "jail": OPERATOR,
    "dataset": OPERATOR,
    "assets": OPERATOR,
    "index": OPERATOR,
    "install_deps": INSTALL_DEPS,
    "contract": TRAIN_SCRIPT,
    "tokenizer": TRAIN_SCRIPT,
    "build": TRAIN_SCRIPT,
    "train": TRAIN_SCRIPT,
    "checkpoint": TRAIN_SCRIPT,
    "preflight": TRAIN_SCRIPT,
    "rebuild": TRAIN_SCRIPT,
    "battery": IN_EXAM,
}
SIZE_BREACHES = ("cap_exceeded", "floor_missed")


def log_tail(path: Path) -> str:
    text = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
    return text[-LOG_TAIL_CHARS:].rstrip()
