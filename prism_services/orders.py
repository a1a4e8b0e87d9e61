"""What a pod is given: its order, and the files beside it."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness.protocol.layout import RunFolder
from harness.protocol.order import Limits, Order, Plan, Pretrained, Submitted, Timeouts
from prism_core.intake import Bundle
from prism_resources.platform import Platform

MIB = 1 << 20
JAIL_MEMORY_MIB = {"dev": 8 * 1024, "live": 128 * 1024}
JAIL_DISK_MIB = {"dev": 2 * 1024, "live": 64 * 1024}


def submitted(platform: Platform, bundle: Bundle) -> Submitted:
    return Submitted(
        base=bundle.pin_id,
        entry=bundle.entry,
        config=bundle.model_config,
        plan=Plan(**platform.recipe.model_dump(include=set(Plan.model_fields))),
        corpus=platform.corpus,
    )


def make_order(platform: Platform, subject: Submitted | Pretrained) -> Order:
    settings, recipe = platform.settings, platform.recipe
    return Order(
        subject=subject,
        timeouts=Timeouts(
            build_s=recipe.build_timeout_s,
            train_grace_s=recipe.train_grace_s,
            checkpoint_s=recipe.checkpoint_timeout_s,
            exam_s=recipe.eval_timeout_s,
        ),
        limits=Limits(
            memory_bytes=(settings.jail_memory_mib or JAIL_MEMORY_MIB[settings.profile]) * MIB,
            disk_bytes=(settings.jail_disk_mib or JAIL_DISK_MIB[settings.profile]) * MIB,
            processes=settings.jail_processes,
        ),
        threads=settings.jail_threads,
    )


@contextlib.contextmanager
def staged_inputs(platform: Platform, order: Order, bundle: Bundle | None) -> Iterator[RunFolder]:
    """A temporary run folder with the order and, for a submission, its tree and tokenizer."""
    (platform.home / "staging").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=platform.home / "staging") as scratch:
        folder = RunFolder(Path(scratch, "run"))
        folder.root.mkdir()
        order.write(folder.order)
        if bundle is not None and isinstance(order.subject, Submitted):
            platform.pin.build_tree(bundle, folder.tree)
            tokenizer = platform.default_tokenizer(order.subject.corpus)
            shutil.copyfile(tokenizer, folder.default_tokenizer)
            folder.default_tokenizer.chmod(0o644)
        yield folder
