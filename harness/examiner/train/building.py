"""Has a training jail import the entry, and checks the tokenizer and model that it builds."""

from collections.abc import Mapping, Sequence

from harness.examiner.session import Session
from harness.examiner.size import check_range, count_parameters
from harness.examiner.tokenizer import Tokenizer
from harness.protocol import claims
from harness.protocol.layout import RunFolder
from harness.protocol.order import Order, Submitted, TrainingBudget

PROBE_EVERY = 25
PROBE_TIME_BUDGET_S = 600.0


def plain_context(subject: Submitted, paths: Mapping[str, str]) -> dict[str, object]:
    """Return the JSON part of the `ctx` that miner code is given. The runner adds the objects."""
    return {
        **subject.plan.model_dump(),
        "exam_precision": subject.exam_precision or "fp32",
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


def import_entry(session: Session, order: Order, *, is_trial: bool) -> claims.Imported:
    """Have the jail import the entry. The tokenizer and the build share this stage's deadline."""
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
    session: Session, tokenizer: Tokenizer, plan: TrainingBudget, *, flops_seeds: Sequence[int]
) -> tuple[claims.Built, int]:
    """Have the jail build the model. Return its claim, and a parameter count within the plan."""
    session.enter("build")
    fields = {**tokenizer.report.model_dump(), "flops_seeds": flops_seeds}
    session.send("build", fields, tokenizer.data)
    built, _ = session.expect(claims.Built)
    n_params = max(built.n_params, count_parameters(built.tensors))
    check_range(n_params, plan, "build")
    return built, n_params
