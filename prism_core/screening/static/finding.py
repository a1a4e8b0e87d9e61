"""Defines what a static rule reports, and the advice that goes with each kind of finding."""

import ast
from typing import Literal, NamedTuple, Self

from prism_core.record import Record

CheatKind = Literal[
    "EvalShortCircuit", "TelemetryDisable", "MissingTelemetryHooks", "NetworkExfil",
    "EvalSetLeak", "NonCausalLabelLeak", "OpaqueBlob",
]  # fmt: skip

_CODE_AND_MEND: dict[CheatKind, tuple[str, str]] = {
    "EvalShortCircuit": (
        "eval_short_circuit",
        "Remove it, and return your own figures from `train` as a dict.",
    ),
    "TelemetryDisable": (
        "missing_telemetry_hooks",
        "Leave `prism_telemetry` as it is. Where it may be absent, catch ImportError.",
    ),
    "MissingTelemetryHooks": (
        "missing_telemetry_hooks",
        'Call `ctx["telemetry"].report(loss=loss, step=step)` in the training loop.',
    ),
    "NetworkExfil": (
        "eval_short_circuit",
        "Remove it: a run has only loopback. Name packages in requirements.txt.",
    ),
    "EvalSetLeak": (
        "eval_short_circuit",
        'Remove it. For a validation split, keep back batches of `ctx["train_stream"]`.',
    ),
    "NonCausalLabelLeak": (
        "non_causal_label_leak",
        "Mask the weight with `torch.tril`, or mix by a causal convolution or a recurrence.",
    ),
    "OpaqueBlob": (
        "other",
        "Compute tables when the model is built, and put a tokenizer under tokenizer/.",
    ),
}


class Hit(NamedTuple):
    kind: CheatKind
    node: ast.AST
    message: str


class StaticFinding(Record):
    cheat_kind: CheatKind
    code: str
    """The verdict's cheat code."""
    path: str
    line: int
    message: str
    mend: str

    @classmethod
    def at(cls, kind: CheatKind, path: str, line: int, message: str) -> Self:
        code, mend = _CODE_AND_MEND[kind]
        return cls(cheat_kind=kind, code=code, path=path, line=line, message=message, mend=mend)

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.message}. {self.mend}"


def quoted(text: str) -> str:
    """Quotes a miner's text, shortened and with control characters escaped."""
    return ascii(text.replace("\0", "*")[:80])
