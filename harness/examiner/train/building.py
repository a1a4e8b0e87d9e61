"""The plain part of the `ctx` that miner code is given. The runner adds the objects.

The start of a training jail: its entry is imported, and its tokenizer and model are checked.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager

from harness.examiner.session import Session, open_session
from harness.examiner.size import check_range, count_parameters
from harness.examiner.tokenizer import Tokenizer
from harness.examiner.train.meter import Documents
from harness.protocol import claims
from harness.protocol.layout import RunFolder
from harness.protocol.order import Order, Plan, Submitted

PROBE_EVERY = 25
PROBE_TIME_BUDGET_S = 600.0


def plain_context(subject: Submitted, paths: Mapping[str, str]) -> dict[str, object]:
    return {
        **subject.plan.model_dump(),
        "probe_every": PROBE_EVERY,
        "probe_time_budget_s": PROBE_TIME_BUDGET_S,
        "train_rows": subject.corpus.train_rows,
        "val_rows": subject.corpus.val_rows,
        "dataset_path": paths.get("sample.parquet", ""),
        "dataset_sha256": subject.corpus.sha256,
        **({"arch": subject.arch} if subject.arch else {}),
        "layout": "automodel",
        "automodel": {
            "base": subject.base,
            "entry": subject.entry,
            "entry_abs": f"{paths['tree']}/{subject.entry}",
            "applied_dir": paths["tree"],
            "model_config": subject.config,
        },
    }


def open_training_jail(
    folder: RunFolder, order: Order, documents: Documents
) -> AbstractContextManager[Session]:
    """Of the documents, it can read only the sample."""
    sample = folder.scratch / "sample.parquet"
    documents.write_sample(sample)
    shared = {"sample.parquet": sample, "default_tokenizer.json": folder.default_tokenizer}
    return open_session(folder, order, "train", shared)


def import_entry(session: Session, order: Order, *, is_trial: bool) -> claims.Imported:
    """The tokenizer and the build that follow share the time for building with it."""
    assert isinstance(order.subject, Submitted)
    session.enter("contract", order.timeouts.build_s)
    context = plain_context(order.subject, session.paths)
    session.send("train", {"ctx": context, "is_trial": is_trial})
    imported, _ = session.expect(claims.Imported)
    session.require_gpu(order, imported.gpu_type)
    return imported


def accept_tokenizer(session: Session, folder: RunFolder) -> Tokenizer:
    session.enter("tokenizer")
    export, payload = session.expect(claims.TokenizerExport)
    data = folder.default_tokenizer.read_bytes() if export.source == "default" else bytes(payload)
    return Tokenizer(data, source=export.source, eos_token_id=export.eos_token_id)


def build_model(
    session: Session, tokenizer: Tokenizer, plan: Plan, *, flops_seeds: Sequence[int]
) -> tuple[claims.Built, int]:
    """What the jail says that it built, and its parameters, which are within the plan's range."""
    session.enter("build")
    fields = {**tokenizer.report.model_dump(), "flops_seeds": flops_seeds}
    session.send("build", fields, tokenizer.data)
    built, _ = session.expect(claims.Built)
    n_params = max(built.n_params, count_parameters(built.tensors))
    check_range(n_params, plan, "build")
    return built, n_params
