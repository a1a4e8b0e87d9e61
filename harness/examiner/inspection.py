"""The start of the training phase alone: the tokenizer and the model are built, and checked."""

import itertools
import tempfile

from harness import corpus
from harness.examiner.context import plain_context
from harness.examiner.dependencies import install_dependencies
from harness.examiner.documents import Documents
from harness.examiner.heartbeat import Heartbeat
from harness.examiner.session import open_session
from harness.examiner.size import check_range, count_parameters
from harness.examiner.tokenizer import check_folder
from harness.examiner.training import accept_tokenizer
from harness.protocol import claims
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
    sample = folder.scratch / "sample.parquet"
    with tempfile.TemporaryFile(dir=folder.scratch) as spool:
        texts = itertools.islice(corpus.training_texts(subject.corpus), SAMPLE_ROWS)
        Documents(texts, spool).write_sample(sample)
    shared = {"sample.parquet": sample, "default_tokenizer.json": folder.default_tokenizer}
    with open_session(folder, order, "train", shared) as session:
        session.enter("contract", order.timeouts.build_s)
        session.send("train", {"ctx": plain_context(subject, session.paths)})
        session.expect(claims.Imported)
        tokenizer = accept_tokenizer(session, folder)
        session.enter("build")
        session.send("build", {**tokenizer.report.model_dump(), "flops_seeds": []}, tokenizer.data)
        built, _ = session.expect(claims.Built)
    n_params = max(built.n_params, count_parameters(built.tensors))
    check_range(n_params, subject.plan, "build")
    return n_params, tokenizer.report
