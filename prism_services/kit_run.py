"""The part of the miner's kit that runs a model. It needs `[train]`, and opens no store."""

import shutil
from pathlib import Path
from typing import get_args

from eval_packs import Grades, Pack, build_pack, draw_exam, grade
from eval_packs.tasks import task, tasks_in
from harness.corpus import file_sha256
from harness.examiner.inspection import inspect_model
from harness.protocol.layout import CHECKPOINT_INDEX
from harness.protocol.order import Host, Order, Phase, Plan, Submitted
from harness.protocol.report import Failure, RunFailed, TokenizerReport
from prism_core.errors import OperatorFault, PrismError
from prism_core.lifecycle import OPERATOR
from prism_core.outcome import Score
from prism_core.recipe import Recipe
from prism_core.review import Case
from prism_core.rounds import throwaway_round
from prism_core.scoring.anchors import AnchorSet, builtin_anchor_sets
from prism_core.scoring.final import Rule, final_score
from prism_core.submission import Json, Labels
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from prism_resources.tokenizers import gpt2_tokenizer
from prism_services.batteries import run_battery
from prism_services.faults import FAULTS, SIZE_BREACHES, log_tail
from prism_services.findings import Harvest, findings
from prism_services.kit import Entry, Report
from prism_services.measurements import measurements
from prism_services.orders import LIMITS, heldout_texts, make_order, staged_inputs, submitted
from prism_services.own_pod import OwnPod, PhaseFailed, Progress, own_pod
from prism_services.run_files import EXAM

NO_JAIL = "See `prism doctor`, or pass --no-jail if the code is your own."


def check_model(entry: Entry, settings: Settings, report: Report, *, jailed: bool) -> None:
    """Build the tokenizer and the model at the size that the entry's recipe asks for."""
    platform = _dev_platform(entry, settings, None)
    order = _order(platform, entry, jailed=jailed)
    is_live = entry.terms.automodel_pin_id != platform.recipe.automodel_pin_id
    order = _at_full_size(order, entry.terms) if is_live else order
    with staged_inputs(platform, order, entry.bundle) as folder:
        Host(hidden=[platform.home]).write(folder.host)
        try:
            if is_live:
                gpt2 = gpt2_tokenizer(platform.home / "tokenizers")
                shutil.copyfile(gpt2, folder.default_tokenizer)
            report.n_params, tokenizer = inspect_model(folder, order)
        except OperatorFault as fault:
            report.skipped.append(f"Parameters and tokenizer: {fault}")
        except RunFailed as failed:
            if FAULTS[failed.failure.stage] is OPERATOR:
                report.skipped.append(f"Parameters and tokenizer: {_summary(failed.failure)}")
            else:
                _settle(report, failed.failure, folder.log("train"))
        else:
            _note_tokenizer(report, tokenizer)


def run_entry(
    entry: Entry,
    settings: Settings,
    report: Report,
    *,
    groups: list[str] | None,
    jailed: bool,
    progress: Progress,
) -> Grades | None:
    """Train and examine at dev size. None if it did not get to the end of the exam."""
    platform = _dev_platform(entry, settings, groups)
    anchors = builtin_anchor_sets().get(version := _anchor_version(settings))
    if anchors is None:
        raise PrismError(f"anchor set v{version} is not built in: unset PRISM_ANCHOR_VERSION")
    progress("preparing the corpus")
    order = _order(platform, entry, jailed=jailed)
    with staged_inputs(platform, order, entry.bundle) as inputs:
        pack = _pack(settings, inputs.root.parent)
        with own_pod(platform, inputs, progress) as pod:
            try:
                harvest = _train_and_sit(platform, pod, order, pack, anchors)
            except PhaseFailed as failed:
                for phase in get_args(Phase):  # the log of the last that began
                    pod.compute.fetch(pod.id, f"results/{phase}.log", pod.scratch / "log")
                _settle(report, failed.failure, pod.scratch / "log")
                return None
    grades = grade(harvest.key, harvest.responses, harvest.training)
    report.metrics = measurements(harvest, grades)
    report.n_params = harvest.training.n_params
    _note_tokenizer(report, harvest.training.tokenizer)
    _score(platform, entry, harvest, report.metrics, anchors, report)
    return grades


def _anchor_version(settings: Settings) -> int:
    return max(builtin_anchor_sets()) if (given := settings.anchor_version) is None else given


def _dev_platform(entry: Entry, settings: Settings, groups: list[str] | None) -> Platform:
    """With the offline reviewer, whatever the settings name, and the entry's own pin."""
    changes: Json = {"profile": "dev", "openrouter_api_key_file": None}
    if groups is not None:
        tasks_in(groups)  # refuses an unknown group
        changes["eval_groups"] = ("g2", *groups)
    platform = Platform(settings.model_copy(update=changes))
    platform.pin = entry.pin
    return platform


def _order(platform: Platform, entry: Entry, *, jailed: bool) -> Order:
    subject = submitted(platform, entry.bundle)
    order = make_order(platform, subject, throwaway_round(), entry.bundle.submission_id)
    return order if jailed else order.model_copy(update={"jail": "none"})


def _at_full_size(order: Order, terms: Recipe) -> Order:
    assert isinstance(order.subject, Submitted)
    plan = Plan(**terms.model_dump(include=set(Plan.model_fields)))
    return order.model_copy(
        update={
            "subject": order.subject.model_copy(update={"plan": plan, "arch": None}),
            "timeouts": order.timeouts.model_copy(update={"build_s": terms.build_timeout_s}),
            "limits": LIMITS["live"],
        }
    )


def _pack(settings: Settings, scratch: Path) -> Pack:
    if settings.eval_assets_dir is not None:
        return Pack.open(settings.eval_assets_dir)
    return build_pack(scratch / "pack", tier="public_dev")


def _train_and_sit(
    platform: Platform, pod: OwnPod, order: Order, pack: Pack, anchors: AnchorSet
) -> Harvest:
    training, index = pod.train(), pod.scratch / CHECKPOINT_INDEX
    pod.compute.fetch(pod.id, f"checkpoint/{CHECKPOINT_INDEX}", index)
    battery = run_battery(platform.settings, pack, anchors)
    # Always the same exam, so that two ideas can be compared.
    exam, key = draw_exam(pack, seed=bytes(32), battery=battery, heldout=heldout_texts(order))
    responses = pod.sit(exam)
    return Harvest(
        order=order,
        key=key,
        exam_sha256=file_sha256(pod.scratch / EXAM),
        checkpoint_sha256=file_sha256(index),
        training=training,
        responses=responses,
    )


def _score(
    platform: Platform,
    entry: Entry,
    harvest: Harvest,
    metrics: Json,
    anchors: AnchorSet,
    report: Report,
) -> None:
    submission_id, mode = entry.bundle.submission_id, platform.settings.scoring_mode
    case = Case(submission_id=submission_id, delta=entry.delta, metrics=metrics)
    verdict = platform.reviewer.review(case)
    proved = [f"{code}: {message}" for code, message in findings(harvest)]
    report.reject(proved or ([] if verdict.is_clean else [verdict.rationale]))
    scored = final_score(
        submission_id,
        metrics,
        verdict,
        rule=Rule(mode, anchors if mode == "composite" else None),
        required=[task("g2", name).metric for name in harvest.key.battery.g2_tasks],
    )
    if not isinstance(scored.outcome, Score):
        raise PrismError(f"there is no score: {scored.why}")
    report.score = scored.outcome.value
    report.labels = Labels(
        profile="dev",
        pack_tier=harvest.key.tier,
        jailed=harvest.training.jail != "none",
        live=harvest.is_live,
        attested=harvest.is_attested,
        contamination_checked=metrics["battery"]["mirror_defence"]["contamination_checked"],
        reviewer=verdict.reviewer,
    ).model_dump()
    if not harvest.is_attested:
        report.warnings.append("It trained around the meter, so it may not be paid.")


def _note_tokenizer(report: Report, tokenizer: TokenizerReport) -> None:
    report.tokenizer = tokenizer.model_dump()
    report.warnings += [f"A reviewer will see the tokenizer as {f}." for f in tokenizer.card.flags]


def _summary(failure: Failure) -> str:
    summary = f"{failure.reason} at stage {failure.stage}: {failure.message}"
    return f"{summary}\n{NO_JAIL}" if failure.stage == "jail" else summary


def _settle(report: Report, failure: Failure, log: Path) -> None:
    if failure.reason in SIZE_BREACHES:
        report.n_params = failure.n_params
        report.reject([f"CAP_EXCEEDED: {_summary(failure)}"])
        return
    tail = f"\nThe end of the log:\n{text}" if (text := log_tail(log)) else ""
    report.status, report.reasons = "failed", [_summary(failure) + tail]
