"""The training phase: one jail builds and trains the model on metered batches."""

import hashlib
import secrets
import tempfile
from pathlib import Path

import numpy as np

import harness
from harness import corpus
from harness.examiner import flops
from harness.examiner.building import (
    accept_tokenizer,
    build_model,
    import_entry,
    open_training_jail,
)
from harness.examiner.checkpoint import receive_checkpoint
from harness.examiner.dependencies import install_dependencies
from harness.examiner.documents import Documents
from harness.examiner.heartbeat import Heartbeat
from harness.examiner.meter import Meter
from harness.examiner.serving import serve_batches
from harness.examiner.session import Session
from harness.examiner.snapshots import Snapshotter
from harness.examiner.telemetry import LossSeries
from harness.examiner.tokenizer import check_folder
from harness.protocol import claims
from harness.protocol.layout import CHECKPOINT_INDEX, RunFolder
from harness.protocol.order import Order, Submitted
from harness.protocol.report import Dependencies, RunFailed, TrainingReport


def train(folder: RunFolder, order: Order, heartbeat: Heartbeat) -> None:
    subject = order.subject
    if not isinstance(subject, Submitted):
        raise RunFailed("assets", "bad_order", "a pretrained model is examined, never trained")
    check_folder(folder.tree / "tokenizer")
    dependencies = install_dependencies(folder, order, "train", heartbeat)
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
        heartbeat.detail = "starting the training jail"
        with open_training_jail(folder, order, documents) as session:
            heartbeat.log = session.log
            report = _train(session, folder, order, documents, dependencies, heartbeat)
    report.write(folder.training)


def _train(
    session: Session,
    folder: RunFolder,
    order: Order,
    documents: Documents,
    dependencies: Dependencies | None,
    heartbeat: Heartbeat,
) -> TrainingReport:
    assert isinstance(order.subject, Submitted)
    plan, timeouts = order.subject.plan, order.timeouts
    imported = import_entry(session, order.subject, timeouts.build_s)
    tokenizer = accept_tokenizer(session, folder)
    vocab_size = tokenizer.report.vocab_size

    heartbeat.detail = "building the model"
    meter = Meter(documents.shuffled(plan.seed), tokenizer, plan)
    seeds = [secrets.randbits(63) for _ in range(plan.flops_probe_samples)]
    built, n_params = build_model(session, tokenizer, plan, flops_seeds=seeds)
    cost = flops.estimate(built, vocab_size=vocab_size, gap_max=plan.flops_analytic_gap_max)
    meter.flops_per_token = cost.charged

    session.enter("train", plan.train_hours_cap * 3600 + timeouts.train_grace_s - meter.wall_s)
    losses, snapshots = LossSeries(), Snapshotter(folder, order, meter, tokenizer)
    trained = serve_batches(session, meter, losses, snapshots, heartbeat)
    meter.stop()
    if meter.budget().tokens_seen == 0 and not trained.counters.get("tokens_seen"):
        raise session.failure("no_tokens", "`train` drew no batch from ctx['train_stream']")

    heartbeat.detail = "freezing the checkpoint"
    session.enter("checkpoint", timeouts.checkpoint_s)
    weights, _ = session.expect(claims.Weights)
    index = receive_checkpoint(session, weights, folder.checkpoint, order, tokenizer)
    # The tensors that were described at the start were a claim. These are the real ones.
    floor = max(cost.floor, flops.tensor_floor(weights.tensors, vocab_size))
    cost = cost.model_copy(update={"floor": floor})
    meter.flops_per_token = cost.charged
    budget = meter.budget()
    execution = session.finish(metered_tokens=budget.tokens_seen)

    snapshots.finish(budget)
    np.save(folder.token_counts, meter.token_counts, allow_pickle=False)
    return TrainingReport(
        checkpoint_sha256=corpus.file_sha256(folder.checkpoint / CHECKPOINT_INDEX),
        n_params=max(n_params, index.n_params),
        budget=budget,
        flops=cost,
        claimed_counters=trained.counters,
        dependencies=dependencies,
        tokenizer=tokenizer.report,
        telemetry=losses.summary(trained.finish_reason),
        train_metrics=trained.train_metrics,
        jail=order.jail,
        gpu_type=imported.gpu_type,
        execution=execution,
        harness_files_sha256=_harness_digest(),
    )


def _harness_digest() -> str:
    root, digest = Path(harness.__file__).parent, hashlib.sha256()
    for name in sorted(path.relative_to(root).as_posix() for path in root.rglob("*.py")):
        digest.update(f"{name}\0{corpus.file_sha256(root / name)}\0".encode())
    return digest.hexdigest()
