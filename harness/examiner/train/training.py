"""The examiner's side of training, in which one jail builds a model and draws metered batches."""

import contextlib
import dataclasses
import hashlib
import itertools
import secrets
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet

import harness
from harness import corpus
from harness.examiner.heartbeat import Heartbeat
from harness.examiner.session import Session, Starting, start_session
from harness.examiner.train.building import accept_tokenizer, build_model, import_entry
from harness.examiner.train.checkpoint import Snapshotter, receive_checkpoint
from harness.examiner.train.effort import Gauge, open_gauge
from harness.examiner.train.meter import Documents, Meter, estimate, tensor_floor
from harness.protocol import claims
from harness.protocol.layout import CHECKPOINT_INDEX, RunFolder
from harness.protocol.message import Message
from harness.protocol.order import SAMPLE_ROWS, Order, Submitted
from harness.protocol.report import Effort, LossPoint, Telemetry, TrainingReport

MAX_POINTS = 2048


@dataclass(frozen=True, kw_only=True)
class Trained:
    report: TrainingReport
    row_length: int
    """The longest row that training drew, up to the plan's length."""
    step_s: float
    effort_at_cap: Effort | None
    freeze_s: float
    peak_memory_bytes: int


class LossSeries:
    """The unscored loss curve that miner code reports, thinned evenly to at most MAX_POINTS."""

    def __init__(self) -> None:
        self.last_loss: float | None = None
        self._points: list[LossPoint] = []
        self._count = 0
        self._stride = 1

    def add(self, point: LossPoint, *, at_secs: float) -> None:
        if self._count % self._stride == 0:
            self._points.append(point.model_copy(update={"at_secs": round(at_secs, 3)}))
        self._count += 1
        if len(self._points) > MAX_POINTS:
            self._points = self._points[::2]
            self._stride *= 2
        self.last_loss = point.loss

    def summary(self, finish_reason: str) -> Telemetry:
        return Telemetry(
            finish_reason=finish_reason, report_count=self._count, loss_series=self._points
        )


def training_jail(folder: RunFolder, order: Order) -> Starting:
    """Return a fresh jail that can read a few rows, to fit a tokenizer or probe its loss on."""
    assert isinstance(order.subject, Submitted)
    texts = list(itertools.islice(corpus.training_texts(order.subject.corpus), SAMPLE_ROWS))
    sample = folder.scratch / "sample.parquet"
    pyarrow.parquet.write_table(pyarrow.table({"text": texts}), sample)
    sample.chmod(0o644)
    shared = {"sample.parquet": sample, "default_tokenizer.json": folder.default_tokenizer}
    return start_session(folder, order, "train", shared)


def train_model(
    folder: RunFolder,
    order: Order,
    jail: Starting,
    documents: Documents,
    heartbeat: Heartbeat,
    *,
    is_trial: bool = False,
    unread_elements: int = 0,
) -> Trained:
    """Train, and leave the checkpoint in the folder. A trial ends at its first optimiser step."""
    subject = order.subject
    assert isinstance(subject, Submitted)
    plan, timeouts = subject.plan, order.timeouts
    # A claim of the jail's, so it is bounded: the charge of a full-size model can halve at most.
    unread = min(unread_elements, plan.max_params // 2)

    heartbeat.detail = "starting the training jail"
    with jail as session, contextlib.ExitStack() as stack:
        session.wait_until_ready()
        heartbeat.log = None if is_trial else session.jail.log
        imported = import_entry(session, order, is_trial=is_trial)
        gauge = stack.enter_context(open_gauge(session.jail.cpu_s, imported.gpu_type))
        tokenizer = accept_tokenizer(session, folder)
        vocab_size = tokenizer.report.vocab_size

        heartbeat.detail = "building the model"
        meter = Meter(documents.shuffled(plan.seed), tokenizer, plan, subject.stop_after)
        seeds = [secrets.randbits(63) for _ in range(plan.flops_probe_samples)]
        built, n_params = build_model(session, tokenizer, plan, flops_seeds=seeds)
        cost = estimate(
            built, vocab_size=vocab_size, gap_max=plan.flops_analytic_gap_max, unread=unread
        )
        meter.flops_per_token, meter.attention_flops = cost.charged, built.attention_flops

        allowed_s = plan.train_hours_cap * 3600 + timeouts.train_grace_s - meter.wall_s
        session.enter("train", min(allowed_s, timeouts.build_s) if is_trial else allowed_s)
        losses, snapshots = LossSeries(), Snapshotter(folder, order, meter, tokenizer)
        trained = serve_batches(session, meter, losses, snapshots, gauge, heartbeat)
        meter.stop()
        effort_at_cap = gauge.at_cap(meter.budget())
        if meter.budget().tokens_seen == 0 and not trained.counters.get("tokens_seen"):
            raise session.failure("no_tokens", "`train` drew no batch from ctx['train_stream']")

        heartbeat.detail, started = "saving the checkpoint", time.monotonic()
        session.enter("checkpoint", timeouts.checkpoint_s)
        weights, _ = session.expect(claims.Weights)
        index = receive_checkpoint(session, weights, folder.checkpoint, order, tokenizer)
        freeze_s = time.monotonic() - started
        # The tensors that were described at the start were a claim. These are the real ones.
        floor = max(cost.floor, tensor_floor(weights.tensors, vocab_size, unread))
        cost = cost.model_copy(update={"floor": floor})
        meter.flops_per_token = cost.charged
        budget, effort = meter.budget(), gauge.read()
        execution = session.finish(metered_tokens=budget.tokens_seen)
    snapshots.finish(budget)
    np.save(folder.token_counts, meter.token_counts, allow_pickle=False)
    report = TrainingReport(
        checkpoint_sha256=corpus.file_sha256(folder.checkpoint / CHECKPOINT_INDEX),
        n_params=max(n_params, index.n_params),
        budget=budget,
        flops=cost,
        effort=effort,
        claimed_counters=trained.counters,
        dependencies=None,
        tokenizer=tokenizer.report,
        telemetry=losses.summary(trained.finish_reason),
        train_metrics=trained.train_metrics,
        jail=order.jail,
        gpu_type=imported.gpu_type,
        execution=execution,
        harness_files_sha256=_harness_digest(),
    )
    return Trained(
        report=report,
        row_length=min(plan.seq_len, meter.longest_row or plan.seq_len),
        step_s=meter.step_s,
        effort_at_cap=effort_at_cap,
        freeze_s=freeze_s,
        peak_memory_bytes=session.jail.peak_memory_bytes,
    )


def serve_batches(
    session: Session,
    meter: Meter,
    losses: LossSeries,
    snapshots: Snapshotter,
    gauge: Gauge,
    heartbeat: Heartbeat,
) -> claims.Trained:
    """Answer the jail until it says that training has ended. Past a cap it gets no more."""
    session.send("start", {"budget": meter.budget().model_dump()})
    while True:
        claim: Message
        claim, _ = session.expect(claims.WantBatch, claims.Guard, claims.Reported, claims.Trained)
        if isinstance(claim, claims.Reported):
            losses.add(claim.point, at_secs=meter.wall_s)
            continue
        assert isinstance(claim, claims.Training)
        meter.tokens_passed += claim.passed
        if isinstance(claim, claims.Trained):
            return claim
        rows = 0
        if isinstance(claim, claims.WantBatch):
            rows, meter.seq_len = claim.rows, claim.length
            if claim.has_stepped and meter.stop_after:
                meter.stop_after = meter.budget().steps
        exhausted = meter.check(rows)
        if rows and not exhausted:
            snapshots.take_if_due(session, rows)
            if meter.stop_after and (spent := meter.budget()).steps == meter.stop_after // 2:
                gauge.mark_halfway(spent)
        batch = meter.serve(rows).tobytes() if rows and not exhausted else b""
        budget = meter.budget()
        reply = {
            "budget": budget.model_dump(),
            "exhausted": exhausted and dataclasses.asdict(exhausted),
        }
        session.send("batch", reply, batch)
        last = meter.stop_after or budget.steps_cap
        loss = "" if losses.last_loss is None else f", loss {losses.last_loss:.4g}"
        heartbeat.detail = f"training, step {budget.steps} of {last}{loss}"
        if batch:
            meter.prefetch(rows)


def _harness_digest() -> str:
    root, digest = Path(harness.__file__).parent, hashlib.sha256()
    for name in sorted(path.relative_to(root).as_posix() for path in root.rglob("*.py")):
        digest.update(f"{name}\0{corpus.file_sha256(root / name)}\0".encode())
    return digest.hexdigest()
