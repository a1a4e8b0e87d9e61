"""Runs a model for the miner's kit: its preflight, a dev run or a rehearsal. It needs `[train]`."""

import dataclasses
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from eval_packs import Grades, draw_exam
from eval_packs.grading.run_metrics import Measurements
from eval_packs.pack.tasks import tasks_in
from harness.examiner.heartbeat import Heartbeat
from harness.examiner.install.dependencies import install_dependencies
from harness.examiner.train.phase import check_disk
from harness.examiner.train.preflight import Preflight, run_preflight
from harness.jail.seccomp_jail.jail import best_kind
from harness.protocol.order import Host, Order, Submitted, TrainingBudget
from harness.protocol.report import Failure, RunFailed, TokenizerReport
from prism_core.errors import OperatorFault, PrismError
from prism_core.lifecycle import OPERATOR
from prism_core.offline_review import OfflineReviewer
from prism_core.outcome import Score
from prism_core.recipe import Recipe
from prism_core.review import ReviewInput
from prism_core.rounds import throwaway_round
from prism_core.scoring.anchors import AnchorSet, builtin_anchor_sets
from prism_core.scoring.final import Rule
from prism_core.submission import Json
from prism_resources.compute.backends import Backends
from prism_resources.deployment import Deployment
from prism_resources.home import Home
from prism_resources.settings import Settings
from prism_resources.tokenizers import gpt2_tokenizer
from prism_services.foundations.battery import run_battery
from prism_services.grading.measurements import labels_of, score_under
from prism_services.kit.check import KitReport, ScreenedEntry
from prism_services.kit.reach import estimate_reach
from prism_services.operations.hand_run import HandRun, OutputFolder, describe_failure, run_by_hand
from prism_services.operations.rehearsal import given_or_dev_pack, rehearse
from prism_services.runs import orders
from prism_services.runs.driver import JobFailed, Progress, attended_pod
from prism_services.runs.faults import FAULTS, SIZE_BREACHES

LOW_SPEND = 0.9
NO_JAIL = "See `prism doctor`, or pass --no-jail if the code is your own."


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    groups: list[str] | None
    jail: Literal["bubblewrap", "seccomp", "none"] | None
    """None is bubblewrap or, in a rehearsal, whichever holds."""
    steps: int | None
    keep: Path | None


def check_model(
    entry: ScreenedEntry, settings: Settings, report: KitReport, *, jailed: bool, progress: Progress
) -> None:
    """Run the pod's preflight, at the size that the entry's recipe asks for."""
    deployment = _dev_deployment(entry, settings, None)
    order = _order(deployment, entry, steps=1)  # as short a run, so it asks for little disk
    order = order if jailed else order.model_copy(update={"jail": "none"})
    is_live = entry.terms.automodel_pin_id != deployment.recipe.automodel_pin_id
    if is_live:
        order = order.model_copy(update={"threads": settings.jail_threads})
        order = orders.within_this_machine(_at_full_size(order, entry.terms))
    if found := preflight_here(deployment, order, entry, report, progress, as_live=is_live):
        recipe = entry.terms if is_live else deployment.recipe
        report.reach = [dataclasses.asdict(each) for each in estimate_reach(found, recipe)]


def preflight_here(
    deployment: Deployment,
    order: Order,
    entry: ScreenedEntry,
    report: KitReport,
    progress: Progress,
    *,
    as_live: bool = False,
) -> Preflight | None:
    """Runs an order's preflight. If that fails or is skipped, the report says why."""
    with orders.staged_inputs(deployment, order, entry.bundle) as folder:
        Host(hidden=[deployment.home.root]).write(folder.host)
        folder.results.mkdir()
        try:
            check_disk(folder, order)
            if as_live:
                gpt2 = gpt2_tokenizer(deployment.home.tokenizers)
                shutil.copyfile(gpt2, folder.default_tokenizer)
            with Heartbeat(folder.status("train"), show=progress) as heartbeat:
                install_dependencies(folder, order, "train", heartbeat)
                found = run_preflight(folder, order, heartbeat)
        except OperatorFault as fault:
            report.skipped.append(f"The preflight: {fault}")
        except RunFailed as failed:
            failure = failed.failure
            is_too_large = as_live and failure.reason == "memory_limit"  # for here, not for a pod
            if FAULTS[failure.stage] is OPERATOR or is_too_large:
                report.skipped.append(f"The preflight: {_told(failure, folder.results)}")
            else:
                settle(report, failure, folder.results)
        else:
            report.n_params = found.n_params
            report.warnings += found.warnings
            if found.tokenizer:
                _note_tokenizer(report, found.tokenizer)
            return found
    return None


def run_entry(
    entry: ScreenedEntry,
    settings: Settings,
    report: KitReport,
    options: RunOptions,
    progress: Progress,
) -> Grades | None:
    """Train and examine at dev size. None if it did not get to the end of the exam."""
    deployment = _dev_deployment(entry, settings, options.groups)
    built_in = builtin_anchor_sets()
    version = max(built_in) if settings.anchor_version is None else settings.anchor_version
    if (anchors := built_in.get(version)) is None:
        raise PrismError(f"anchor set v{version} is not built in: unset PRISM_ANCHOR_VERSION")
    progress("preparing the corpus")
    order = _order(deployment, entry, options.steps)
    jail = best_kind() if options.jail == "seccomp" else options.jail or order.jail
    order = order.model_copy(update={"jail": jail})
    output = _output_folder(entry, settings, report, options)
    here = Backends(deployment).local("evals")
    with orders.staged_inputs(deployment, order, entry.bundle) as inputs:
        pack = given_or_dev_pack(settings, inputs.root.parent / "pack")
        battery = run_battery(deployment.settings, pack, anchors)
        # Always the same exam, so that two ideas can be compared.
        exam, key = draw_exam(
            pack, seed=bytes(32), battery=battery, heldout=orders.heldout_texts(order)
        )
        try:
            with attended_pod(deployment.settings, here, inputs, progress) as pod:
                run = run_by_hand(pod, order, exam, key, output)
        except JobFailed as failed:
            settle(report, failed.failure, output.folder)
            return None
    _note_run(report, run)
    report.warnings += [*run.training_notes.warnings, *_underspent(run, options)]
    _score(deployment, entry, run.metrics, anchors, report)
    report.fail([run.exam_fault] if run.exam_fault else [])
    return run.grades


def rehearse_entry(
    entry: ScreenedEntry,
    settings: Settings,
    report: KitReport,
    options: RunOptions,
    progress: Progress,
) -> None:
    """The live job shortened, on this machine. It gives no score."""
    if options.jail == "none" or options.groups:
        raise PrismError("--live runs the live job, so it takes neither --no-jail nor --groups")
    done = rehearse(
        settings,
        entry.bundle,
        where="local",
        steps=options.steps,
        output=_output_folder(entry, settings, report, options),
        pin=entry.pin,
        jail=best_kind() if options.jail == "seccomp" else options.jail,
        progress=progress,
    )
    if done.run:
        _note_run(report, done.run)
    report.checks = [dataclasses.asdict(check) for check in done.checks]
    report.projected = dataclasses.asdict(done.projected) if done.projected else None
    report.fail(done.failures)


def _output_folder(
    entry: ScreenedEntry, settings: Settings, report: KitReport, options: RunOptions
) -> OutputFolder:
    output = OutputFolder.for_run(Home(settings), entry.bundle.submission_id[:12], options.keep)
    report.logs = output.folder
    return output


def _note_run(report: KitReport, run: HandRun) -> None:
    report.metrics, report.budget = run.metrics.to_json(), run.budget
    report.n_params = run.harvest.training.n_params
    _note_tokenizer(report, run.harvest.training.tokenizer)


def _underspent(run: HandRun, options: RunOptions) -> list[str]:
    budget = run.harvest.training.budget
    if options.steps or budget.binding_cap != "steps" or budget.spend_fraction >= LOW_SPEND:
        return []
    return [
        f"Training reached the cap of {budget.steps_cap:,} steps with "
        f"{1 - budget.spend_fraction:.1%} of the FLOPs unspent. Every batch that you draw counts "
        "as a step, so draw larger batches, and split them to accumulate gradients."
    ]


def _dev_deployment(
    entry: ScreenedEntry, settings: Settings, groups: list[str] | None
) -> Deployment:
    """Returns the dev profile's deployment, with the entry's own pin."""
    changes: Json = {"profile": "dev"}
    if groups is not None:
        tasks_in(groups)  # refuses an unknown group
        changes["eval_groups"] = ("g2", *groups)
    deployment = Deployment(settings.model_copy(update=changes))
    deployment.pin = entry.pin
    return deployment


def _order(deployment: Deployment, entry: ScreenedEntry, steps: int | None) -> Order:
    whole = orders.training_subject(deployment, entry.bundle)
    subject = whole.model_copy(update={"stop_after": steps})
    return orders.make_order(deployment, subject, throwaway_round(), entry.bundle.submission_id)


def _at_full_size(order: Order, terms: Recipe) -> Order:
    assert isinstance(order.subject, Submitted)
    plan = TrainingBudget(**terms.model_dump(include=set(TrainingBudget.model_fields)))
    subject = order.subject.model_copy(update={"plan": plan, "arch": None})
    return order.model_copy(
        update={
            "subject": subject,
            "free_disk_bytes": orders.disk_needed(subject),
            "timeouts": order.timeouts.model_copy(update={"build_s": terms.build_timeout_s}),
            "limits": orders.LIMITS["live"],
        }
    )


def _score(
    deployment: Deployment,
    entry: ScreenedEntry,
    metrics: Measurements,
    anchors: AnchorSet,
    report: KitReport,
) -> None:
    submission_id, mode = entry.bundle.submission_id, deployment.settings.scoring_mode
    case = ReviewInput(submission_id=submission_id, delta=entry.delta, metrics=metrics.to_json())
    verdict = OfflineReviewer(min_plausible_bpb=deployment.recipe.min_plausible_bpb).review(case)
    proved = [f"{code}: {message}" for code, message in metrics.cheatguard.findings]
    report.reject(proved or ([] if verdict.is_clean else [verdict.rationale]))
    rule = Rule(mode, anchors if mode == "composite" else None)
    scored = score_under(rule, submission_id, metrics.to_json(), verdict, require_private=False)
    if not isinstance(scored.outcome, Score):
        raise PrismError(f"there is no score: {scored.why}")
    report.score = scored.outcome.value
    report.labels = labels_of("dev", metrics, verdict).model_dump()
    if not metrics.cheatguard.attested:
        report.warnings.append(
            "PRISM could not count all of its training, so it may not be paid. "
            'Train only on batches from ctx["train_stream"].'
        )


def _note_tokenizer(report: KitReport, tokenizer: TokenizerReport) -> None:
    report.tokenizer = tokenizer.model_dump()
    report.warnings += [f"A reviewer will see the tokenizer as {f}." for f in tokenizer.card.flags]


def _told(failure: Failure, logs: Path) -> str:
    told = describe_failure(failure, logs)
    return f"{told}\n{NO_JAIL}" if failure.stage == "jail" else told


def settle(report: KitReport, failure: Failure, logs: Path) -> None:
    if failure.reason in SIZE_BREACHES:
        report.n_params = failure.n_params
        report.reject([f"CAP_EXCEEDED: {_told(failure, logs)}"])
    else:
        report.fail([_told(failure, logs)])
