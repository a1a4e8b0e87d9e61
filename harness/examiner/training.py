"""The training phase: one jail builds and trains the model on metered batches."""

import dataclasses
import tempfile

import numpy as np

from harness import corpus
from harness.examiner.checkpoint import receive_checkpoint
from harness.examiner.context import plain_context
from harness.examiner.documents import Documents
from harness.examiner.heartbeat import Heartbeat
from harness.examiner.meter import Meter
from harness.examiner.session import Session, open_session
from harness.examiner.size import check_range, count_parameters
from harness.examiner.telemetry import LossSeries
from harness.examiner.tokenizer import Tokenizer
from harness.protocol import claims
from harness.protocol.layout import CHECKPOINT_INDEX, RunFolder
from harness.protocol.message import Message
from harness.protocol.order import Order, Submitted
from harness.protocol.report import RunFailed, TrainingReport


def train(folder: RunFolder, order: Order, heartbeat: Heartbeat) -> None:
    subject = order.subject
    if not isinstance(subject, Submitted):
        raise RunFailed("assets", "bad_order", "a pretrained model is examined, never trained")
    folder.scratch.mkdir(exist_ok=True)
    with tempfile.TemporaryFile(dir=folder.scratch) as spool:
        heartbeat.detail = "reading the corpus"
        try:
            corpus.verify(subject.corpus)
            documents = Documents(corpus.training_texts(subject.corpus), spool)
        except corpus.BadCorpus as error:
            raise RunFailed("dataset", "bad_corpus", str(error)) from None
        if not documents:
            raise RunFailed("dataset", "bad_corpus", "every row repeats one of the validation cut")
        _train_in_jail(folder, order, subject, documents, heartbeat).write(folder.training)


def _train_in_jail(
    folder: RunFolder, order: Order, subject: Submitted, documents: Documents, heartbeat: Heartbeat
) -> TrainingReport:
    plan, timeouts = subject.plan, order.timeouts
    sample = folder.scratch / "sample.parquet"
    documents.write_sample(sample)
    shared = {"sample.parquet": sample, "default_tokenizer.json": folder.default_tokenizer}

    heartbeat.detail = "starting the training jail"
    with open_session(folder, order, "train", shared) as (session, paths):
        session.enter("contract", timeouts.build_s)
        session.send("train", {"ctx": plain_context(subject, paths), "paths": paths})
        session.expect(claims.Imported)

        session.enter("tokenizer")
        export, data = session.expect(claims.TokenizerExport)
        if export.source == "default":
            data = bytearray(folder.default_tokenizer.read_bytes())
        tokenizer = Tokenizer(bytes(data), source=export.source, eos_token_id=export.eos_token_id)

        heartbeat.detail = "building the model"
        session.enter("build")
        meter = Meter(documents.shuffled(plan.seed), tokenizer, plan)
        session.send("build", tokenizer.report.model_dump(), tokenizer.data)
        built, _ = session.expect(claims.Built)
        n_params = max(built.n_params, count_parameters(built.tensors))
        check_range(n_params, plan, "build")
        meter.flops_per_token = 6.0 * n_params

        session.enter("train", plan.train_hours_cap * 3600 + timeouts.train_grace_s - meter.wall_s)
        losses = LossSeries()
        trained = _serve_batches(session, meter, losses, heartbeat)
        meter.check()  # a loop that counts its own steps ends at a cap without being told
        budget = meter.budget()
        if budget.tokens_seen == 0:
            raise session.failure("no_tokens", "`train` drew no batch from ctx['train_stream']")

        heartbeat.detail = "freezing the checkpoint"
        session.enter("checkpoint", timeouts.checkpoint_s)
        index = receive_checkpoint(session, folder.checkpoint, plan=plan, tokenizer=tokenizer)

    np.save(folder.token_counts, meter.token_counts, allow_pickle=False)
    return TrainingReport(
        checkpoint_sha256=corpus.file_sha256(folder.checkpoint / CHECKPOINT_INDEX),
        n_params=max(n_params, index.n_params),
        budget=budget,
        tokenizer=tokenizer.report,
        telemetry=losses.summary(trained.finish_reason),
        train_metrics=trained.train_metrics,
        jail=order.jail,
        gpu_type=session.gpu_type,
    )


def _serve_batches(
    session: Session, meter: Meter, losses: LossSeries, heartbeat: Heartbeat
) -> claims.Trained:
    session.send("start", {"budget": meter.budget().model_dump()})
    while True:
        claim: Message
        claim, _ = session.expect(claims.WantBatch, claims.Guard, claims.Reported, claims.Trained)
        if isinstance(claim, claims.Trained):
            return claim
        if isinstance(claim, claims.Reported):
            losses.add(claim.point, at_secs=meter.wall_s)
            continue
        rows = claim.rows if isinstance(claim, claims.WantBatch) else 0
        exhausted = meter.check(rows)
        batch = meter.serve(rows).tobytes() if rows and not exhausted else b""
        budget = meter.budget()
        reply = {
            "budget": budget.model_dump(),
            "exhausted": exhausted and dataclasses.asdict(exhausted),
        }
        session.send("batch", reply, batch)
        heartbeat.detail = f"training: step {budget.steps} of {budget.steps_cap}{losses.latest}"
        if batch:
            meter.prefetch(rows)
