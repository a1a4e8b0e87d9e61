"""Where steps run: in the run's own process or, for work in chunks, on workers if there are any."""

import json
from collections.abc import Iterator, Sequence

import dagster as dg

from prism_core.errors import OperatorFault
from prism_resources.settings import Settings, load_settings, variable_name

FANS_OUT = {"prism/fans_out": "true"}
"""On a job, or on an op so that a backfill of its asset is known by it."""
TERMS_TAG = "prism/terms"
TERMS = (
    "profile", "scoring_mode", "anchor_version", "eval_require_private", "emission_mode",
    "pay_unattested",
)  # fmt: skip
"""The settings that decide a rescoring. None is secret."""


@dg.executor(
    name="here_or_on_workers", config_schema=dg.in_process_executor.config_schema.as_field()
)
def here_or_on_workers(context: dg.InitExecutorContext) -> dg.Executor:
    """The broker is read from the settings, as an executor's config is stored and shown."""
    ops = context.job.get_definition().graph.iterate_op_defs()
    if any(FANS_OUT.items() <= op.tags.items() for op in ops):
        settings = load_settings()
        if settings.celery_broker_url is not None:
            return _on_workers(settings)
    in_process = dg.in_process_executor.executor_creation_fn
    assert in_process is not None
    return in_process(context)


def fan_out(settings: Settings, ids: Sequence[str]) -> Iterator[dg.DynamicOutput[list[str]]]:
    """Yields at least one chunk, because Dagster skips whatever follows a fan-out of none."""
    size = settings.rescore_chunk_runs
    for number, at in enumerate(range(0, len(ids) or 1, size)):
        yield dg.DynamicOutput(list(ids[at : at + size]), mapping_key=str(number))


def check_terms(context: dg.OpExecutionContext, settings: Settings) -> None:
    """A worker that was not restarted with the rest would score by yesterday's settings."""
    ours = _terms(settings)
    for name, value in json.loads(context.run.tags.get(TERMS_TAG, "{}")).items():
        if ours.get(name) != value:
            raise OperatorFault(
                f"this worker has {name}={ours.get(name)}, but the run has {value}: "
                "restart `prism worker` with the settings of `prism up`"
            )


def _terms(settings: Settings) -> dict[str, object]:
    named = {variable_name(name): getattr(settings, name) for name in TERMS}
    return {**named, "competition": settings.recipe.competition_id}


def _on_workers(settings: Settings) -> dg.Executor:
    try:
        from prism_assets.runtime.celery_executor import OnWorkers
    except ModuleNotFoundError as error:
        raise OperatorFault(
            f"PRISM_CELERY_BROKER_URL needs {error.name}: install PRISM with its [celery] extra"
        ) from None
    return OnWorkers(settings, tags={**FANS_OUT, TERMS_TAG: json.dumps(_terms(settings))})
