"""Trains two entries in pairs that share a seed, and examines only their held-out loss."""

import itertools
import json
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from eval_packs import Battery, build_pack, draw_exam
from harness import corpus
from harness.jail.seccomp_jail.jail import best_kind
from harness.protocol.order import CorpusCut, Order
from prism_core.errors import PrismError
from prism_core.recipe import LIVE, Recipe
from prism_core.rounds import throwaway_round
from prism_core.submission import Json
from prism_resources.compute.backends import Backends
from prism_resources.deployment import Deployment
from prism_resources.files import write_file
from prism_resources.home import Home
from prism_resources.settings import Settings
from prism_services.kit import plot
from prism_services.kit.check import KitReport, ScreenedEntry
from prism_services.kit.comparison import Comparison, Pair, Side
from prism_services.kit.reach import unread_discount
from prism_services.kit.real_text import live_sample
from prism_services.kit.run import preflight_here, settle
from prism_services.kit.verdict import judge
from prism_services.operations.hand_run import HandRun, OutputFolder, run_by_hand
from prism_services.runs import orders
from prism_services.runs.driver import JobFailed, Progress, attended_pod

CHARS_PER_POSITION = orders.HELDOUT_CHARS // LIVE.seq_len
"""Held-out texts are cut to the context, in the live exam's proportion. Longer ones would mostly
test how a model copes with positions that it never trained on."""
FIGURES, PLOT = "comparison.json", "comparison.svg"


@dataclass(frozen=True, kw_only=True)
class CompareOptions:
    seeds: Sequence[int]
    live: bool = False
    steps: int | None = None
    """The step cap. Without `flops`, the FLOPs cap changes in proportion."""
    flops: float | None = None
    context: int | None = None
    arch: dict[str, int] | None = None
    jail: Literal["bubblewrap", "seccomp", "none"] | None = None
    out: Path | None = None


def sized_recipe(settings: Settings, options: CompareOptions) -> Recipe:
    """Returns the recipe at the chosen size. Entries see its caps, so their schedules fit it."""
    base = settings.recipe
    steps = options.steps or base.max_train_steps
    changes = {
        "max_train_steps": steps,
        "train_flops_cap": options.flops or base.train_flops_cap * steps / base.max_train_steps,
        "seq_len": options.context or base.seq_len,
        "min_params": 0 if options.arch else base.min_params,
        # Dev's 90 seconds would make a longer run depend on how busy the machine is.
        "train_hours_cap": LIVE.train_hours_cap,
        "val_rows": settings.test_val_rows or LIVE.val_rows,
        "dataset_sha256": None,
    }
    return base.model_copy(update=changes)


def compare_entries(
    entries: Sequence[ScreenedEntry],
    settings: Settings,
    comparison: Comparison,
    options: CompareOptions,
    progress: Progress,
) -> None:
    """Fills in the comparison, and saves it after each pair. It stops at the first failed run."""
    if options.live and options.jail == "none":
        raise PrismError("--live runs the live job, so it does not take --no-jail")
    if options.live and not options.steps and not any(Path("/dev").glob("nvidia[0-9]*")):
        raise PrismError("--live would take hours a run, and there is no GPU here: give --steps")
    home = Home(settings)
    home.make()
    name = time.strftime(f"compare-%Y%m%d-%H%M%S-{os.getpid()}")
    folder = (options.out or home.logs / name).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise PrismError(f"cannot make the folder {folder}: {error.strerror}") from None
    changes = {
        "profile": "live" if options.live else "dev",
        "dataset_path": settings.dataset_path or live_sample(home, progress),
        "eval_groups": ("g2",),  # without G6, training keeps no snapshots
        "test_arch": options.arch or settings.test_arch,
        "jail_cpu_seconds": settings.jail_cpu_seconds or orders.LIMITS["live"].cpu_seconds,
    }
    settings = settings.model_copy(update=changes)
    recipe = sized_recipe(settings, options)
    progress("preparing the corpus")
    cut = _deployment(settings, recipe).given_corpus
    comparison.size = _size(settings, recipe, cut)
    contenders = [
        Contender(label, entry, report, _deployment(settings, recipe), cut, options)
        for (label, report), entry in zip(comparison.reports.items(), entries, strict=True)
    ]
    if not all(each.passes_preflight(progress) for each in contenders):
        return

    comparison.folder = folder
    (folder / PLOT).unlink(missing_ok=True)  # an earlier comparison's would pass for this one's
    _save(comparison, folder)
    numbers, total = itertools.count(1), 2 * len(options.seeds)
    for seed in options.seeds:
        sides = []
        for each in contenders:
            doing = f"run {next(numbers)} of {total} ({each.label}, seed {seed})"
            logs = OutputFolder.for_run(home, name, folder / f"{each.label}-seed-{seed}").folder
            if (side := each.train(seed, logs, _prefixed(doing, progress))) is None:
                _save(comparison, folder)
                return
            sides.append(side)
        comparison.pairs.append(Pair(seed, *sides))
        losses = {pair.seed: pair.losses for pair in comparison.pairs}
        comparison.difference = judge([*losses.values()], settings.loss_margin)
        comparison.plot = folder / PLOT
        svg = plot.draw(comparison.names, losses, comparison.difference)
        write_file(comparison.plot, svg.encode())
        _save(comparison, folder)


@dataclass
class Contender:
    """One of the two entries. What goes wrong with it is written to its report."""

    label: str
    entry: ScreenedEntry
    report: KitReport
    deployment: Deployment
    cut: CorpusCut
    options: CompareOptions
    repeats_preflight: bool = field(default=False, init=False)
    """Only a run's own preflight can find the tables that lower its charge for a token."""

    def __post_init__(self) -> None:
        self.deployment.pin, self.deployment.corpus = self.entry.pin, self.cut

    def passes_preflight(self, progress: Progress) -> bool:
        order, shown = self._order(self.options.seeds[0]), _prefixed(self.label, progress)
        if found := preflight_here(self.deployment, order, self.entry, self.report, shown):
            self.repeats_preflight = unread_discount(found, self.deployment.recipe) > 0
        else:
            self.report.fail(self.report.skipped[-1:] if self.report.status == "passed" else [])
        return found is not None

    def train(self, seed: int, logs: Path, progress: Progress) -> Side | None:
        try:
            run = self._run(self._order(seed), logs, progress)
        except JobFailed as failed:
            settle(self.report, failed.failure, logs)
        else:
            self.report.reject([f"{c}: {text}" for c, text in run.metrics.cheatguard.findings])
            self.report.fail([run.exam_fault] if run.exam_fault else [])
            if self.report.status == "passed":
                self.report.warnings += self._warnings(run)
                return Side(
                    bits_per_byte=run.metrics.bits_per_byte,
                    **run.harvest.training.budget.model_dump(
                        include={"steps", "tokens_seen", "spend_fraction", "binding_cap", "wall_s"}
                    ),
                )
        self.report.logs = logs
        return None

    def _order(self, seed: int) -> Order:
        deployment, bundle = self.deployment, self.entry.bundle
        deployment.recipe = deployment.recipe.model_copy(update={"seed": seed})
        subject = orders.training_subject(deployment, bundle)
        subject = subject.model_copy(update={"preflight": self.repeats_preflight})
        order = orders.make_order(deployment, subject, throwaway_round(), bundle.submission_id)
        jail = best_kind() if self.options.jail == "seccomp" else self.options.jail or order.jail
        order = order.model_copy(update={"jail": jail, "gpus": 0})  # it takes the GPUs it finds
        return orders.within_this_machine(order) if self.options.live else order

    def _run(self, order: Order, logs: Path, progress: Progress) -> HandRun:
        deployment = self.deployment
        chars = CHARS_PER_POSITION * deployment.recipe.seq_len
        texts = [text[:chars] for text in corpus.validation_texts(self.cut)]
        here = Backends(deployment).local("evals")
        with orders.staged_inputs(deployment, order, self.entry.bundle) as inputs:
            pack = build_pack(inputs.root.parent / "pack", tier="public_dev")
            no_questions = Battery.sized("dev", groups=())
            exam, key = draw_exam(pack, seed=bytes(32), battery=no_questions, heldout=texts)
            with attended_pod(deployment.settings, here, inputs, progress) as pod:
                return run_by_hand(pod, order, exam, key, OutputFolder(logs))

    def _warnings(self, run: HandRun) -> list[str]:
        budget, found = run.harvest.training.budget, []
        if budget.binding_cap == "wall":
            found.append("The time limit ended its training, so its loss depends on this machine.")
        if not run.metrics.cheatguard.attested:
            found.append(
                "PRISM could not count all its training, so its budget and data order are unknown."
            )
        held = itertools.accumulate(len(text.encode()) for text in corpus.training_texts(self.cut))
        if not any(size >= budget.bytes_seen for size in held):
            found.append("It read the corpus more than once. Give --corpus a larger file.")
        return found


def _deployment(settings: Settings, recipe: Recipe) -> Deployment:
    deployment = Deployment(settings, partial=True)
    deployment.recipe = recipe
    return deployment


def _size(settings: Settings, recipe: Recipe, cut: CorpusCut) -> Json:
    return {
        "recipe": settings.profile,
        "steps": recipe.max_train_steps,
        "flops": recipe.train_flops_cap,
        "context": recipe.seq_len,
        "arch": settings.test_arch,
        "corpus": cut.path,
        "corpus_sha256": cut.sha256,
        "heldout_texts": cut.val_rows,
    }


def _prefixed(prefix: str, progress: Progress) -> Progress:
    return lambda text: progress(f"{prefix}: {text}" if text else prefix)


def _save(comparison: Comparison, folder: Path) -> None:
    write_file(folder / FIGURES, json.dumps(comparison.to_json(), indent=1, default=str).encode())
