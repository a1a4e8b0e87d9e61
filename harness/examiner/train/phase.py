"""Runs the training phase: it installs packages, runs the preflight, and then trains."""

import contextlib
import shutil
import tempfile
from pathlib import Path

from harness import corpus
from harness.examiner.heartbeat import Heartbeat
from harness.examiner.install.dependencies import install_dependencies
from harness.examiner.session import ahead
from harness.examiner.train.meter import Documents
from harness.examiner.train.preflight import Preflight, run_preflight
from harness.examiner.train.training import train_model, training_jail
from harness.jail.seccomp_jail.jail import SECCOMP_JAILS
from harness.pod import NotReady, hardware
from harness.protocol.layout import RunFolder
from harness.protocol.order import Order, Submitted
from harness.protocol.report import RunFailed, TrainingNotes


def train(folder: RunFolder, order: Order, heartbeat: Heartbeat) -> None:
    subject = order.subject
    if not isinstance(subject, Submitted):
        raise RunFailed("assets", "bad_order", "a pretrained model is examined, never trained")
    free_bytes = shutil.disk_usage(folder.root).free
    dependencies = install_dependencies(folder, order, "train", heartbeat)
    folder.scratch.mkdir(exist_ok=True)
    with tempfile.TemporaryFile(dir=folder.scratch) as spool, contextlib.ExitStack() as stack:
        try:
            heartbeat.detail = "reading the corpus"
            corpus.verify(subject.corpus)
            if next(corpus.training_texts(subject.corpus), None) is None:
                raise corpus.BadCorpus("every row repeats one of the validation cut")
            jail, preflight = ahead(stack, order, training_jail(folder, order)), Preflight()
            if subject.preflight:
                preflight = run_preflight(folder, order, heartbeat)
            heartbeat.detail = "reading the corpus"
            documents = Documents(corpus.training_texts(subject.corpus), spool)
        except corpus.BadCorpus as error:
            raise RunFailed("dataset", "bad_corpus", str(error)) from None
        trained = train_model(
            folder, order, jail, documents, heartbeat, unread_elements=preflight.unread_elements
        )
        corpus_bytes = spool.tell() + Path(subject.corpus.path).stat().st_size
    TrainingNotes(
        warnings=preflight.warnings,
        step_s=trained.step_s,
        effort_at_cap=trained.effort_at_cap,
        freeze_s=trained.freeze_s,
        free_disk_bytes=free_bytes,
        corpus_bytes=corpus_bytes,
        checkpoint_bytes=sum(path.stat().st_size for path in folder.checkpoint.iterdir()),
        snapshot_bytes=sum(path.stat().st_size for path in folder.snapshot(0).glob("*")),
        peak_memory_bytes=trained.peak_memory_bytes,
    ).write(folder.notes("train"))
    trained.report.model_copy(update={"dependencies": dependencies}).write(folder.training)


def check_disk(folder: RunFolder, order: Order) -> None:
    try:
        hardware.require_room(folder.root, order.free_disk_bytes)
        if order.jail in SECCOMP_JAILS:
            hardware.require_room_for_copies(folder.root, order.free_disk_bytes)
    except NotReady as lack:
        raise RunFailed("host", "no_disk", str(lack)) from None
