"""The plain part of the `ctx` that miner code is given. The runner adds the objects."""

from collections.abc import Mapping

from harness.protocol.order import Submitted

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
