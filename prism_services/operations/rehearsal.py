"""Runs the live job shortened, with its real shipment, bootstrap, jail, size and tokenizer.

It gives no score and opens no store, so the miner's kit rehearses with the same code.

Miner code sees the live recipe, and its stream simply ends early. On a GPU the exam has 16 items
for each task, 12 held-out texts, one G5 question at each length, and all of G7 and G8. On a CPU it
is far smaller. Mirrors are never asked.
"""

import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from eval_packs import Key, Pack, build_pack, draw_exam
from eval_packs.exam.battery import Battery
from eval_packs.exam.drawing import Abridgement, abridge
from eval_packs.pack.tasks import GROUPS
from harness.protocol.exam import Exam
from harness.protocol.order import Order
from harness.protocol.report import JailKind
from harness.protocol.trials import Workload
from prism_core.errors import OperatorFault, PrismError
from prism_core.intake import DEV_PIN_ID, Bundle
from prism_core.recipe import LIVE
from prism_core.rounds import throwaway_round
from prism_core.scoring.anchors import builtin_anchor_sets
from prism_examples import example_bundle
from prism_resources.compute import Compute, NoCapacity
from prism_resources.compute.backends import Backends
from prism_resources.compute.local import ShippedCompute
from prism_resources.deployment import Deployment
from prism_resources.pin import Pin, stage_dev_pin
from prism_resources.pin.checkout import pin_as_it_is
from prism_resources.settings import Settings
from prism_services.foundations.battery import run_battery
from prism_services.intake.tokenizer_check import check_tokenizer
from prism_services.operations.hand_run import HandRun, OutputFolder, describe_failure, run_by_hand
from prism_services.operations.projection import GB, Check, Projected, project
from prism_services.runs import orders
from prism_services.runs.driver import JobFailed, Progress, attended_pod

Where = Literal["local", "ssh", "lium"]

GPU_STEPS, CPU_STEPS = 40, 2
ON_GPU = Abridgement(items=16, texts=12)
ON_CPU = Abridgement(items=1, texts=2, timed=Workload(rows=1, length=64, steps=2))
LEFT_OUT_ON_CPU = (
    "a CPU gets one item a task, G5 at 256 and 512 tokens in place of 4,096 to 65,536, G7 at 64 "
    "tokens in place of 1,024 to 32,768, and G8's small builds, so the exam's minutes are a floor"
)


@dataclass
class Rehearsal:
    checks: list[Check] = field(default_factory=list)
    run: HandRun | None = None
    projected: Projected | None = None

    @property
    def failures(self) -> list[str]:
        return [f"{each.name}: {each.detail}" for each in self.checks if each.status == "failed"]


def rehearse(
    settings: Settings,
    bundle: Bundle | None,
    *,
    where: Where,
    steps: int | None,
    output: OutputFolder,
    pin: Pin | None = None,
    jail: JailKind | None = None,
    progress: Progress,
) -> Rehearsal:
    """A phase that fails becomes a failed check.

    Without a bundle, the dense reference is run, and its effort is kept to compare later runs with.
    """
    changes = {"profile": "live", "eval_groups": None}
    deployment = Deployment(settings.model_copy(update=changes), partial=True)
    deployment.recipe = deployment.recipe.model_copy(update={"dataset_sha256": None})
    is_reference, bundle = bundle is None, bundle or example_bundle("dense", LIVE.automodel_pin_id)
    deployment.pin = pin or _pin_at_hand(deployment, bundle.pin_id)
    check_tokenizer(deployment.pin.check(bundle))
    compute, has_gpu = _machine(deployment, Backends(deployment), where, jail)

    progress("preparing the corpus")
    whole = orders.training_subject(deployment, bundle)
    steps = steps or (GPU_STEPS if has_gpu else CPU_STEPS)
    subject = whole.model_copy(update={"stop_after": steps})
    order = orders.make_order(deployment, subject, throwaway_round(), bundle.submission_id)
    order = order if has_gpu else order.model_copy(update={"gpus": 0})
    order = orders.within_this_machine(order) if where == "local" else order
    with orders.staged_inputs(deployment, order, bundle) as inputs:
        pack = _pack(settings, inputs.root.parent / "pack", progress)
        live = run_battery(deployment.settings, pack, builtin_anchor_sets()[3])
        rehearsal = Rehearsal([*_inputs(deployment, pack)])
        exam, key = _exam(pack, live, order, has_gpu=has_gpu)
        # Not `prism-*`, or a deployment on the same key would delete it as an orphan.
        pod_id, started = f"rehearsal-{secrets.token_hex(6)}", time.monotonic()
        try:
            with attended_pod(deployment.settings, compute, inputs, progress, pod_id=pod_id) as pod:
                boot_s = time.monotonic() - started
                run = rehearsal.run = run_by_hand(pod, order, exam, key, output, pulls=True)
        except NoCapacity as none:
            cause = (
                "is limiting this key's calls" if none.rate_limited else "has no offer that fits"
            )
            raise PrismError(f"Lium {cause}; try again in {none.retry_after_s:.0f} s") from None
        except JobFailed as failed:
            name = "gpu" if failed.failure.reason == "no_gpu" else failed.failure.stage
            detail = describe_failure(failed.failure, output.folder)
            rehearsal.checks.append(Check(name, "failed", detail))
            return rehearsal

    if is_reference and (effort := run.training_notes.effort_at_cap):
        orders.record_reference_effort(deployment, where, run.harvest.training.gpu_type, effort)
    cap = settings.max_price_per_gpu_hour * settings.pod_gpu_count
    rate = (rental := compute.rental(pod_id)) and rental.usd_per_hour
    rehearsal.projected, limits = project(
        run,
        deployment.recipe,
        live,
        usd_per_hour=rate or cap,
        max_usd_per_hour=cap,
        boot_s=boot_s,
        disk_needed_bytes=orders.disk_needed(whole),
    )
    rehearsal.checks += [*_observed(run, needs_gpu=deployment.recipe.needs_gpu), *limits]
    return rehearsal


def _pin_at_hand(deployment: Deployment, pin_id: str) -> Pin:
    """Whatever tree the settings name, or else the dev pin."""
    if (root := deployment.settings.automodel_pin_dir) is None:
        stage_dev_pin(root := deployment.home.pins / DEV_PIN_ID)
    return pin_as_it_is(root, pin_id)


def _machine(
    deployment: Deployment, backends: Backends, where: Where, jail: JailKind | None
) -> tuple[Compute, bool]:
    """The backend, and whether its machine shows a GPU, which then has to work."""
    settings = deployment.settings
    if where == "local":
        folder = deployment.home.local_pods("rehearsals")
        here = ShippedCompute(settings, folder, hidden=backends.secrets, jail=jail)
        return here, any(Path("/dev").glob("nvidia[0-9]*"))
    if where == "ssh":
        from prism_resources.compute.ssh import SshCompute

        box = backends.own_machine("ssh", "rehearsals")
        assert isinstance(box, SshCompute)
        return box, bool(box.gpus())
    if backends.operator_payer is None:
        raise OperatorFault(
            "a rehearsal on Lium rents on your own key: set PRISM_LIUM_API_KEY_FILE"
        )
    return backends.rented(backends.operator_payer), deployment.recipe.needs_gpu


def _pack(settings: Settings, out: Path, progress: Progress) -> Pack:
    if settings.eval_source_dir is not None:
        progress("reading the exam's rows")
        return build_pack(out, tier="public", source_dir=settings.eval_source_dir)
    return given_or_dev_pack(settings, out)


def given_or_dev_pack(settings: Settings, out: Path) -> Pack:
    if settings.eval_assets_dir is not None:
        return Pack.open(settings.eval_assets_dir)
    return build_pack(out, tier="public_dev")


def _exam(pack: Pack, live: Battery, order: Order, *, has_gpu: bool) -> tuple[Exam, Key]:
    asked = live if has_gpu else Battery.sized("dev", groups=live.groups)
    asked = asked.model_copy(update={"mirrors": False})
    drawn = draw_exam(pack, seed=bytes(32), battery=asked, heldout=orders.heldout_texts(order))
    return abridge(*drawn, ON_GPU if has_gpu else ON_CPU)


def _inputs(deployment: Deployment, pack: Pack) -> Iterator[Check]:
    """Says of each input whether it is the recipe's."""

    def check(name: str, is_real: bool, real: str, other: str) -> Check:
        return Check(name, "ok", real) if is_real else Check(name, "warning", other)

    pin, corpus, terms = deployment.pin, deployment.corpus, deployment.settings.recipe
    changed = [name for name, value in terms if value != getattr(LIVE, name)]
    changed += ["the model's size"] if deployment.settings.test_arch else []
    yield check(
        "recipe", not changed, f"recipe {LIVE.version}", f"settings change {', '.join(changed)}"
    )
    yield check(
        "pin",
        pin.content_sha256 == LIVE.automodel_content_sha256,
        LIVE.automodel_pin_id,
        f"{pin.root} is not the recipe's {LIVE.automodel_pin_id}",
    )
    yield check(
        "corpus",
        corpus.sha256 == LIVE.dataset_sha256,
        LIVE.dataset_ref,
        f"{corpus.path} is not the recipe's corpus, which takes longer to fetch and more disk",
    )
    lacking = [group for group in GROUPS if group not in pack.groups]
    others = [*pack.stand_ins, *(f"there are no rows for {group}" for group in lacking)]
    others += ["they are PRISM's own few dev rows"] if pack.tier == "public_dev" else []
    yield check("rows", not others, f"the {pack.tier} pack", "; ".join(others))


def _observed(run: HandRun, *, needs_gpu: bool) -> Iterator[Check]:
    training, notes = run.harvest.training, run.training_notes
    budget = training.budget
    if training.gpu_type:
        yield Check("gpu", "ok", f"{training.gpu_type} multiplies matrices inside the jail")
    else:
        stops = "there is none, so this ran on the CPU; a live run would stop here"
        yield Check("gpu", "failed" if needs_gpu else "warning", stops)
    yield Check("jail", "ok", training.jail)
    yield from (Check("preflight", "warning", warning) for warning in notes.warnings)
    rate = budget.tokens_seen / max(1, budget.steps) / max(notes.step_s, 1e-9)
    yield Check(
        "training",
        "ok",
        f"{training.n_params:,} parameters, {budget.steps} steps, {rate:,.1f} tokens a second, "
        f"{rate * budget.flops_per_token / 1e12:,.2f} TFLOP/s, "
        f"{notes.peak_memory_bytes / GB:.1f} GB of memory at the peak",
    )
    yield Check(
        "checkpoint", "ok", f"{notes.checkpoint_bytes / GB:.2f} GB came home in {run.pull_s:.0f} s"
    )
    groups, peak = ", ".join(run.harvest.key.battery.groups), run.exam_notes.peak_memory_bytes
    answered = f"a little of {groups}, {peak / GB:.1f} GB of memory at the peak"
    yield Check("exam", "failed" if run.exam_fault else "ok", run.exam_fault or answered)
    if run.harvest.key.battery.size != "live":
        yield Check("left out", "warning", LEFT_OUT_ON_CPU)
