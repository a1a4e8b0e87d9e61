"""The training phase: one jail builds and trains the model on metered batches."""

import hashlib
import secrets
import tempfile
from pathlib import Path

import numpy as np

import harness
from harness import corpus
from harness.examiner import flops
from harness.examiner.checkpoint import receive_checkpoint
from harness.examiner.context import plain_context
from harness.examiner.dependencies import install_dependencies
from harness.examiner.documents import Documents
from harness.examiner.heartbeat import Heartbeat
from harness.examiner.meter import Meter
from harness.examiner.serving import serve_batches
from harness.examiner.session import Session, open_session
from harness.examiner.size import check_range, count_parameters
from harness.examiner.snapshots import Snapshotter
from harness.examiner.telemetry import LossSeries
from harness.examiner.tokenizer import Tokenizer, check_folder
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
        sample = folder.scratch / "sample.parquet"
        documents.write_sample(sample)

        heartbeat.detail = "starting the training jail"
        shared = {"sample.parquet": sample, "default_tokenizer.json": folder.default_tokenizer}
        with open_session(folder, order, "train", shared) as session:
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
    session.enter("contract", timeouts.build_s)
    session.send("train", {"ctx": plain_context(order.subject, session.paths)})
    imported, _ = session.expect(claims.Imported)
    tokenizer = accept_tokenizer(session, folder)
    vocab_size = tokenizer.report.vocab_size

    heartbeat.detail = "building the model"
    session.enter("build")
    meter = Meter(documents.shuffled(plan.seed), tokenizer, plan)
    seeds = [secrets.randbits(63) for _ in range(plan.flops_probe_samples)]
    session.send("build", {**tokenizer.report.model_dump(), "flops_seeds": seeds}, tokenizer.data)
    built, _ = session.expect(claims.Built)
    n_params = max(built.n_params, count_parameters(built.tensors))
    check_range(n_params, plan, "build")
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


def accept_tokenizer(session: Session, folder: RunFolder) -> Tokenizer:
    session.enter("tokenizer")
    export, payload = session.expect(claims.TokenizerExport)
    data = folder.default_tokenizer.read_bytes() if export.source == "default" else bytes(payload)
    return Tokenizer(data, source=export.source, eos_token_id=export.eos_token_id)


def _harness_digest() -> str:
    root, digest = Path(harness.__file__).parent, hashlib.sha256()
    for name in sorted(path.relative_to(root).as_posix() for path in root.rglob("*.py")):
        digest.update(f"{name}\0{corpus.file_sha256(root / name)}\0".encode())
    return digest.hexdigest()
