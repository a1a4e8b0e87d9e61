"""Turns a deployment's settings into the battery, which says what an exam asks."""

from eval_packs import G2_TASKS, Battery, Pack
from eval_packs.exam.battery import SIZES
from eval_packs.pack.files import MAX_ROWS
from eval_packs.pack.tasks import GROUPS, tasks_in
from prism_core.scoring.anchors import AnchorSet
from prism_resources.settings import Settings

BUDGET_S = {"dev": 600.0, "live": 3600.0}
FOUR_WAY_LAMBADA = "org.g2.lambada_acc"


def configured_groups(settings: Settings) -> tuple[str, ...]:
    return tuple(group for group in GROUPS if group in (settings.eval_groups or GROUPS))


def run_battery(settings: Settings, pack: Pack, anchors: AnchorSet) -> Battery:
    """Returns a scored run's battery. It omits groups that the pack lacks, as only `dev` allows."""
    enough_for = "live" if settings.emission_mode == "sig" else settings.profile
    return Battery.sized(
        settings.profile,
        groups=[g for g in configured_groups(settings) if g in pack.groups or not tasks_in([g])],
        g1_documents=settings.eval_g1_documents or SIZES[enough_for]["g1_documents"],
        g2_tasks=[task for task in G2_TASKS if task in (settings.eval_g2_tasks or G2_TASKS)],
        g2_cap=settings.eval_g2_cap,
        g2_cap_usable=settings.eval_g2_cap_usable,
        bpb_threshold=settings.g6_bpb_threshold,
        four_way_lambada=FOUR_WAY_LAMBADA in anchors.groups["g2"].metrics,
        budget_s=settings.eval_battery_budget_s or BUDGET_S[settings.profile],
    )


def hand_battery(
    settings: Settings,
    pack: Pack,
    anchors: AnchorSet,
    groups: list[str],
    *,
    reference_logprobs: bool,
) -> Battery:
    """Returns the battery of `prism eval`: all of the pack's rows, and no time limit by default."""
    tasks_in(groups)  # refuses an unknown group
    enough = SIZES["live"]["g3_items"]
    battery = run_battery(settings, pack, anchors)
    return battery.model_copy(
        update={
            "groups": tuple(group for group in GROUPS if group in groups),
            "g1_documents": MAX_ROWS,
            "g2_cap": MAX_ROWS,
            "g3_items": max(enough, battery.g3_items),
            "g4_items": max(enough, battery.g4_items),
            "reference_logprobs": reference_logprobs,
            "mirrors": pack.tier == "private",
            "budget_s": settings.eval_battery_budget_s,
        }
    )
