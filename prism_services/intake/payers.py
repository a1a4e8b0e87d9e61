"""Decides whose key pays for a pod, and reports what a run may cost and what recent runs did."""

from statistics import median

from prism_core.errors import Refusal
from prism_core.lifecycle import Status
from prism_core.payer import VERDA_HEADERS, Payer
from prism_core.record import Record
from prism_resources.compute.lium.offers import Wanted
from prism_resources.deployment import Deployment
from prism_resources.settings import Settings

RECENT = 25


class Cost(Record):
    gpu: str | None
    """Null on the operator's own compute, where nothing is rented."""
    gpu_count: int | None
    max_usd_per_hour: float
    """For all of a pod's GPUs."""
    max_hours: int
    max_usd: float
    """For one pod. A retry rents another."""
    typical_usd: float | None
    """The median of the last scored runs, at the listed price. Null until there is one."""
    typical_hours: float | None
    typical_of_runs: int
    """How many runs those medians are of."""


def cost(deployment: Deployment) -> Cost:
    settings, recipe = deployment.settings, deployment.recipe
    with deployment.store.read() as tx:
        rows = tx.submissions.newest(statuses=[Status.TERMINATED], limit=RECENT)
        runs = [tx.runs.latest(row.id) for row in rows if row.recipe == recipe.version]
    hours, prices = [], []
    for run in runs:
        if run and run.released_at_ms and run.backend in settings.compute:
            began_ms = run.rental.rented_at_ms if run.rental else run.started_at_ms
            hours.append((run.released_at_ms - began_ms) / 3_600_000)
            if (usd := run.cost_usd if settings.rents_pods else 0.0) is not None:
                prices.append(usd)
    hourly = settings.max_price_per_gpu_hour * settings.pod_gpu_count if settings.rents_pods else 0
    is_lium = "lium" in settings.compute
    gpu = ",".join(Wanted.of(settings).names) if is_lium else settings.pod_gpu_name
    return Cost(
        gpu=gpu if settings.rents_pods else None,
        gpu_count=settings.pod_gpu_count if settings.rents_pods else None,
        max_usd_per_hour=round(hourly, 6),
        max_hours=recipe.pod_lifetime_hours_cap,
        max_usd=round(hourly * recipe.pod_lifetime_hours_cap, 2),
        typical_usd=round(median(prices), 2) if prices else None,
        typical_hours=round(median(hours), 4) if hours else None,
        typical_of_runs=len(hours),
    )


def usable_payer(settings: Settings, payer: Payer | None) -> Payer | None:
    """Returns the key to keep, or None if the operator pays. Raises Refusal if nobody can pay."""
    if not settings.rents_pods:
        return None
    if payer is None:
        if "lium" not in settings.compute:
            raise Refusal(
                "missing_verda_credentials",
                f"miners pay for their own GPU here: send {VERDA_HEADERS}",
            )
        if not settings.allow_operator_lium:
            raise Refusal(
                "missing_lium_api_key",
                "miners pay for their own GPU here: send your Lium key in X-Lium-Api-Key. "
                "`prism miner` reads it from LIUM_API_KEY",
            )
        return None
    if payer.provider not in settings.compute:
        message = f"pods here are rented on {' or '.join(settings.compute)}, not {payer.provider}"
        raise Refusal("unsupported_compute_provider", message)
    if payer.provider == "verda":
        from prism_resources.compute.verda import unsupported

        if reason := unsupported(settings):
            raise Refusal("unsupported_compute_provider", reason)
    return payer
