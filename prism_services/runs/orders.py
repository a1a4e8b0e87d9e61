"""Makes what a pod is given: its order, which holds the job's terms, and the files beside it."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import psutil
from pydantic import TypeAdapter

from harness import corpus
from harness.protocol.layout import RunFolder
from harness.protocol.order import (
    DependencyFile,
    Limits,
    Order,
    PackageRules,
    Phase,
    Pretrained,
    Submitted,
    Timeouts,
    TrainingBudget,
)
from harness.protocol.report import Download, Effort
from prism_core.errors import OperatorFault
from prism_core.intake import Bundle
from prism_core.intake.limits import MAX_COMPRESSED_BYTES
from prism_core.rounds import Round
from prism_core.screening.code_not_data import compressed_bytes
from prism_resources.deployment import Deployment
from prism_resources.files import write_file
from prism_services.foundations.battery import configured_groups
from prism_services.runs.probes import derive_probe

HELDOUT_CHARS = 2048
MIB = 1 << 20
_EFFORTS = TypeAdapter(dict[str, Effort])
MAX_SNAPSHOTS = 11
CORPUS_COPIES = 4
"""The file, and its text, which is up to three times as large."""
LIMITS = {
    "dev": Limits(
        memory_bytes=8 << 30, disk_bytes=2 << 30, cpu_seconds=3600, dependency_bytes=512 * MIB
    ),
    "live": Limits(
        memory_bytes=128 << 30,
        disk_bytes=64 << 30,
        cpu_seconds=1500 * 3600,
        dependency_bytes=16 << 30,
    ),
}


def training_subject(deployment: Deployment, bundle: Bundle) -> Submitted:
    touched = deployment.pin.check(bundle).files
    return Submitted(
        base=bundle.pin_id,
        entry=bundle.entry,
        config=bundle.model_config,
        plan=TrainingBudget(
            **deployment.recipe.model_dump(include=set(TrainingBudget.model_fields))
        ),
        corpus=deployment.corpus,
        dependencies=next((name for name in get_args(DependencyFile) if name in touched), None),
        packages=package_rules(deployment, bundle),
        g2_ceiling=[(loss, highest) for loss, highest in deployment.recipe.g2_ceiling],
        exam_precision=deployment.recipe.exam_precision,
        snapshots="g6" in configured_groups(deployment.settings),
        arch=deployment.settings.test_arch,
        preflight=not deployment.settings.test_skip_preflight,
    )


def package_rules(
    deployment: Deployment, bundle: Bundle, same_as: list[Download] | None = None
) -> PackageRules:
    room = max(0, MAX_COMPRESSED_BYTES - compressed_bytes(bundle))
    listed = deployment.settings.listed_packages
    return PackageRules(listed=listed, unlisted_bytes=room, same_as=same_as)


def record_reference_effort(deployment: Deployment, backend: str, gpu: str, effort: Effort) -> None:
    """Keeps what a rehearsal of the reference entry took, for later runs on that machine."""
    efforts = {**(reference_efforts(deployment, backend) or {}), gpu: effort}
    write_file(_efforts_file(deployment, backend), _EFFORTS.dump_json(efforts))


def reference_efforts(deployment: Deployment, backend: str) -> dict[str, Effort] | None:
    path = _efforts_file(deployment, backend)
    return _EFFORTS.validate_json(path.read_bytes()) if path.exists() else None


def _efforts_file(deployment: Deployment, backend: str) -> Path:
    recipe = deployment.recipe
    return (
        deployment.home.efforts
        / f"{recipe.competition_id}-{recipe.train_flops_cap:g}-{backend}.json"
    )


def disk_needed(subject: Submitted) -> int:
    """Returns the most that training may write: the weights at the cap, and the corpus."""
    # The preflight's snapshot and checkpoint are gone before the run writes its own.
    snapshots = MAX_SNAPSHOTS if subject.snapshots and not subject.stop_after else 1
    bytes_each = 4 + snapshots * (2 if subject.exam_precision == "bf16" else 4)
    path = Path(subject.corpus.path)
    corpus_bytes = path.stat().st_size if path.exists() else 0  # the run will say that it is gone
    return bytes_each * subject.plan.max_params + CORPUS_COPIES * corpus_bytes


def make_order(
    deployment: Deployment, subject: Submitted | Pretrained, round: Round, submission_id: str
) -> Order:
    settings, recipe = deployment.settings, deployment.recipe
    is_tiny = settings.profile == "dev" and isinstance(subject, Submitted)
    limits = {
        "memory_bytes": settings.jail_memory_mib and settings.jail_memory_mib * MIB,
        "disk_bytes": settings.jail_disk_mib and settings.jail_disk_mib * MIB,
        "dependency_bytes": settings.dependencies_mib and settings.dependencies_mib * MIB,
        "cpu_seconds": settings.jail_cpu_seconds,
        "processes": settings.jail_processes,
    }
    return Order(
        subject=subject,
        probes={phase: derive_probe(round, submission_id, phase) for phase in get_args(Phase)},
        package_index=settings.package_index,
        timeouts=Timeouts(
            install_s=recipe.install_timeout_secs,
            build_s=recipe.build_timeout_s,
            train_grace_s=recipe.train_grace_s,
            checkpoint_s=recipe.checkpoint_timeout_s,
            exam_s=recipe.eval_timeout_s,
        ),
        limits=LIMITS[settings.profile].model_copy(
            update={name: value for name, value in limits.items() if value is not None}
        ),
        threads=settings.jail_threads or (_few_threads() if is_tiny else None),
        gpus=settings.gpus_needed if isinstance(subject, Submitted) else 0,
        free_disk_bytes=disk_needed(subject) if isinstance(subject, Submitted) else 0,
    )


def _few_threads() -> int:
    """The tensors of a `dev` model are so small that more threads would mostly wait."""
    return max(1, min(4, len(os.sched_getaffinity(0)) // 2))


def within_this_machine(order: Order) -> Order:
    """Lowers the memory limit, so a large model meets its jail's limit and not the kernel's."""
    memory_bytes = min(order.limits.memory_bytes, psutil.virtual_memory().available)
    limits = order.limits.model_copy(update={"memory_bytes": memory_bytes})
    return order.model_copy(update={"limits": limits})


def heldout_texts(order: Order) -> list[str]:
    if not isinstance(order.subject, Submitted):
        return []
    try:
        corpus.verify(order.subject.corpus)
        return [text[:HELDOUT_CHARS] for text in corpus.validation_texts(order.subject.corpus)]
    except corpus.BadCorpus as error:
        raise OperatorFault(str(error)) from None


@contextlib.contextmanager
def staged_inputs(
    deployment: Deployment, order: Order, bundle: Bundle | None
) -> Iterator[RunFolder]:
    """Yields a temporary run folder with the order, and a submission's tree and tokenizer."""
    with deployment.home.scratch() as scratch:
        folder = RunFolder(scratch / "run")
        folder.root.mkdir()
        order.write(folder.order)
        if bundle is not None and isinstance(order.subject, Submitted):
            deployment.pin.build_tree(bundle, folder.tree)
            tokenizer = deployment.default_tokenizer(order.subject.corpus)
            shutil.copyfile(tokenizer, folder.default_tokenizer)
            folder.default_tokenizer.chmod(0o644)
        yield folder
