"""Projects a shortened run to the whole job, and checks its budget, hours, disk and dollars.

Training is projected from the later half of the rehearsal's steps, so a schedule that changes the
batch size later is not foreseen. Each exam group is projected from its seconds for a token
position, times the positions that the dense reference needs in the live exam. A few items fill a
GPU badly, so short groups are overestimated. On a CPU the exam's minutes are a floor, because long
contexts are left out.
"""

from dataclasses import dataclass
from typing import Literal

from eval_packs.exam.battery import SECTIONS, Battery
from harness.protocol.causality import CHOICE_PROBES, FIRST_PROBES
from prism_core.recipe import Recipe
from prism_services.operations.hand_run import HandRun
from prism_services.runs.orders import MAX_SNAPSHOTS

LIVE_POSITIONS = {
    "g1": 854_000, "g2": 226_000, "g3": 47_000, "g4": 57_000, "g5": 4_000_000, "g6": 65_000,
    "g7": 4_400_000,
}  # fmt: skip
"""Token positions in the live exam, for the dense reference with gpt2's tokenizer."""
UNSHARED_G5_POSITIONS = 17_700_000
"""G5's positions for a model that offers no cache, and so reads a context for each choice."""
LATER_SECTIONS = ("g6", "g7", "g8")
"""These come after the questions, which therefore cannot use their spare time."""
LIVE_PROBES = 3 * FIRST_PROBES + CHOICE_PROBES
GB = 1e9


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str


@dataclass(frozen=True, kw_only=True)
class Projected:
    spend_fraction: float
    """Of the FLOPs cap, when the first of the three caps binds."""
    train_hours: float
    """To reach the cap on steps or on FLOPs, even if the wall cap would come first."""
    exam_minutes: float
    """For the whole exam, even if a group's time would run out."""
    peak_disk_gb: float
    usd: float


def steps_within_caps(recipe: Recipe, step_share: float) -> float:
    """Returns the steps that the caps on steps and FLOPs allow, if each spends this share."""
    return min(recipe.max_train_steps, 1 / step_share if step_share else 0)


def project(
    run: HandRun,
    recipe: Recipe,
    live: Battery,
    *,
    usd_per_hour: float,
    max_usd_per_hour: float,
    boot_s: float,
    disk_needed_bytes: int,
) -> tuple[Projected, list[Check]]:
    """Every step is taken to cost what the rehearsal's later ones did.

    `disk_needed_bytes` is what the live order would require to be free before it starts.
    """
    budget, notes = run.harvest.training.budget, run.training_notes
    step_share = budget.spend_fraction / max(1, budget.steps)
    steps = steps_within_caps(recipe, step_share)
    train_hours = steps * notes.step_s / 3600
    spent = steps * step_share * recipe.train_hours_cap / max(train_hours, recipe.train_hours_cap)
    binding = "the step cap" if steps == recipe.max_train_steps else "the FLOPs cap"
    binding = "the wall cap" if train_hours > recipe.train_hours_cap else binding

    sections = _section_seconds(run, live)
    late = _out_of_time(sections, live.budgets_s)
    probe_s = run.exam_notes.probe_s / max(1, getattr(run.harvest.responses.causality, "probes", 0))
    exam_s = sum(sections.values()) + 2 * run.exam_notes.load_s + LIVE_PROBES * probe_s

    disk_bytes = MAX_SNAPSHOTS * notes.snapshot_bytes + notes.checkpoint_bytes + notes.corpus_bytes

    overhead_s = boot_s + run.train_phase_s - budget.wall_s
    overhead_s += MAX_SNAPSHOTS * notes.freeze_s
    hours = min(train_hours, recipe.train_hours_cap)
    hours += (overhead_s + max(run.pull_s, min(exam_s, recipe.eval_timeout_s))) / 3600
    usd, max_usd = hours * usd_per_hour, recipe.pod_lifetime_hours_cap * max_usd_per_hour

    projected = Projected(
        spend_fraction=spent,
        train_hours=train_hours,
        exam_minutes=exam_s / 60,
        peak_disk_gb=disk_bytes / GB,
        usd=usd,
    )
    too_slow = f"; out of time in {', '.join(late)}" if late else ""
    return projected, [
        _within(
            "budget",
            spent >= recipe.min_spend_fraction,
            f"{spent:.2%} of the FLOPs when {binding} binds; at least "
            f"{recipe.min_spend_fraction:.0%} should be spent",
        ),
        _within(
            "hours",
            train_hours <= recipe.train_hours_cap,
            f"{train_hours:,.2f} h for {steps:,.0f} steps; the cap is {recipe.train_hours_cap:g} h",
        ),
        _within(
            "exam time",
            exam_s <= recipe.eval_timeout_s and not late,
            f"{exam_s / 60:,.1f} min; the limit is {recipe.eval_timeout_s / 60:g} min{too_slow}",
        ),
        _within(
            "disk",
            max(disk_bytes, disk_needed_bytes) <= notes.free_disk_bytes,
            f"{disk_bytes / GB:.1f} GB at the peak; a run needs {disk_needed_bytes / GB:.1f} GB "
            f"free to start, and {notes.free_disk_bytes / GB:.1f} GB are",
        ),
        _within(
            "dollars",
            usd <= max_usd,
            f"${usd:,.2f} for {hours:.2f} h at ${usd_per_hour:g} an hour; at most ${max_usd:g}",
        ),
    ]


def _section_seconds(run: HandRun, live: Battery) -> dict[str, float]:
    """At the rehearsal's rate for a position. G8, and G7 at live size, were asked whole."""
    is_live_size = run.harvest.key.battery.size == live.size
    has_cache = "cache" in run.exam_notes.shortcuts
    positions = LIVE_POSITIONS | ({} if has_cache else {"g5": UNSHARED_G5_POSITIONS})
    seconds = {}
    for section, work in run.exam_notes.sections.items():
        name = SECTIONS[section]
        is_whole = name not in LIVE_POSITIONS or (name == "g7" and is_live_size)
        scale = 1 if is_whole else positions[name] / max(1, work.positions)
        seconds[name] = work.seconds * scale
    return seconds


def _out_of_time(seconds: dict[str, float], budgets_s: dict[str, float]) -> list[str]:
    """Returns the sections that need more than their own time, unless others leave enough."""
    over = {name: seconds.get(name, 0) - budget_s for name, budget_s in budgets_s.items()}
    questions_over = sum(s for name, s in over.items() if name not in LATER_SECTIONS)
    fits = max(questions_over, sum(over.values()) - min(0, over["g6"])) <= 0
    return [] if fits else sorted(name for name, over_s in over.items() if over_s > 0)


def _within(name: str, fits: bool, detail: str) -> Check:
    return Check(name, "ok" if fits else "failed", detail)
