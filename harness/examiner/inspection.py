"""The start of the training phase alone: the tokenizer and the model are built, and checked."""

import itertools
import tempfile

from harness import corpus
from harness.examiner.building import (
    accept_tokenizer,
    build_model,
    import_entry,
    open_training_jail,
)
from harness.examiner.dependencies import install_dependencies
from harness.examiner.documents import Documents
from harness.examiner.heartbeat import Heartbeat
from harness.examiner.tokenizer import check_folder
from harness.protocol.layout import RunFolder
from harness.protocol.order import SAMPLE_ROWS, Order, Submitted
from harness.protocol.report import TokenizerReport


def inspect_model(folder: RunFolder, order: Order) -> tuple[int, TokenizerReport]:
    """Its parameters and its tokenizer. Raises RunFailed where training would."""
    subject = order.subject
    assert isinstance(subject, Submitted)
    folder.results.mkdir(exist_ok=True)
    check_folder(folder.tree / "tokenizer")
    install_dependencies(folder, order, "train", Heartbeat(folder.status("train")))
    folder.scratch.mkdir(exist_ok=True)
    with tempfile.TemporaryFile(dir=folder.scratch) as spool:
        sample = itertools.islice(corpus.training_texts(subject.corpus), SAMPLE_ROWS)
        with open_training_jail(folder, order, Documents(sample, spool)) as session:
            import_entry(session, subject, order.timeouts.build_s)
            tokenizer = accept_tokenizer(session, folder)
            _, n_params = build_model(session, tokenizer, subject.plan)
    return n_params, tokenizer.report
