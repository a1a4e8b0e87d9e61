"""Frames from a jail, through the examiner's own session."""

import socket
import struct
from types import SimpleNamespace
from typing import get_args

from harness.examiner.session import Session
from harness.examiner.size import count_parameters
from harness.examiner.train.training import LossSeries
from harness.protocol import claims
from harness.protocol.frames import Channel
from harness.protocol.report import RunFailed, Status, Telemetry
from tests.fuzz.harness import Refused, Target, check_storable
from tests.fuzz.mutations import changed_json, sometimes_damaged

TENSORS = [{"name": "w", "dtype": "F32", "shape": [2, 3]}]
POINT = {"step": 1, "loss": 2.5, "at_secs": 0.1, "grad_norm": 1.0, "layer_stats": {"a": 1.0}}
HEADERS = {
    "ready": {"canary": "c"},
    "crashed": {"error": "e"},
    "imported": {"gpu_type": "B200"},
    "tokenizer": {"source": "hook", "eos_token_id": 0},
    "built": {"n_params": 6, "tensors": TENSORS, "analytic_flops": 1.0, "counted_flops": [1.0]},
    "batch": {"rows": 4, "length": 8},
    "guard": {},
    "report": {"point": POINT},
    "trained": {"finish_reason": "r", "train_metrics": {"a": 1, "b": "c"}, "counters": {"d": 1.0}},
    "weights": {"tensors": TENSORS, "aliases": {"v": "w"}},
    "chunk": {},
    "file": {"path": "a/b.py", "size": 3, "executable": False},
    "installed": {},
    "loaded": {"gpu_type": "", "max_context": 64, "shortcuts": ["cache"], "rounds": True},
    "answered": {"head": 1},
    "unanswered": {"out_of_memory": True},
}
KINDS = get_args(get_args(claims.Claim)[0])
ENDED_JAIL = SimpleNamespace(wait=lambda _: 0, breach=lambda: None)


def make_frame(rng):
    kind = rng.choice(list(HEADERS))
    header, payload = changed_json(rng, {"kind": kind, **HEADERS[kind]}), rng.randbytes(8)
    return sometimes_damaged(rng, struct.pack("<II", len(header), len(payload)) + header + payload)


def read_frame(data, _):
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            theirs.send(data, socket.MSG_DONTWAIT)
        session = Session(ENDED_JAIL, Channel(ours), {})
        session.enter("train")
        try:
            claim, _ = session.expect(*KINDS)
        except RunFailed as failed:
            status = Status(state="failed", detail="", heartbeat_ms=0, failure=failed.failure)
            assert Status.model_validate_json(status.model_dump_json()) == status
            # Its words are the miner's. The target `status` follows them to the store.
            raise Refused(failed.failure.reason) from None
    claims.CLAIM.validate_json(claim.model_dump_json())
    if isinstance(claim, claims.Built | claims.Weights):
        assert count_parameters(claim.tensors) >= 0
    if isinstance(claim, claims.Reported):
        series = LossSeries()
        series.add(claim.point, at_secs=1)
        telemetry = Telemetry.model_validate_json(series.summary("").model_dump_json())
        check_storable(telemetry.model_dump())
        float(claim.point.step)  # as a chart does


TARGETS = {"frames": Target(make_frame, read_frame, Refused, 200)}
