"""The examiner's side of the training loop."""

import dataclasses

from harness.examiner.heartbeat import Heartbeat
from harness.examiner.meter import Meter
from harness.examiner.session import Session
from harness.examiner.snapshots import Snapshotter
from harness.examiner.telemetry import LossSeries
from harness.protocol import claims
from harness.protocol.message import Message


def serve_batches(
    session: Session, meter: Meter, losses: LossSeries, snapshots: Snapshotter, heartbeat: Heartbeat
) -> claims.Trained:
    """Answer the jail until it says that training has ended. Past a cap it gets no more."""
    session.send("start", {"budget": meter.budget().model_dump()})
    while True:
        claim: Message
        claim, _ = session.expect(claims.WantBatch, claims.Guard, claims.Reported, claims.Trained)
        if isinstance(claim, claims.Trained):
            return claim
        if isinstance(claim, claims.Reported):
            losses.add(claim.point, at_secs=meter.wall_s)
            continue
        rows = 0
        if isinstance(claim, claims.WantBatch):
            rows, meter.seq_len = claim.rows, claim.length
            if claim.has_stepped and meter.stop_after:
                meter.stop_after = meter.budget().steps
        exhausted = meter.check(rows)
        if rows and not exhausted:
            snapshots.take_if_due(session, rows)
        batch = meter.serve(rows).tobytes() if rows and not exhausted else b""
        budget = meter.budget()
        reply = {
            "budget": budget.model_dump(),
            "exhausted": exhausted and dataclasses.asdict(exhausted),
        }
        session.send("batch", reply, batch)
        last = meter.stop_after or budget.steps_cap
        loss = "" if losses.last_loss is None else f", loss {losses.last_loss:.4g}"
        heartbeat.detail = f"training: step {budget.steps} of {last}{loss}"
        if batch:
            meter.prefetch(rows)
