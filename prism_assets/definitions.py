"""Everything that Dagster loads. Each run loads it again, so nothing here imports torch."""

import warnings

import dagster as dg

from prism_assets.defs import (
    audits,
    epochs,
    exports,
    foundations,
    pods,
    rescoring,
    results,
    submissions,
    upkeep,
)
from prism_assets.executor import here_or_on_workers
from prism_assets.resources import resources_of

# Dagster warns about its own use of this parameter, when it copies a sensor.
warnings.filterwarnings("ignore", "Parameter `owners`", dg.BetaWarning)

defs = dg.Definitions.merge(
    foundations.defs,
    submissions.defs,
    pods.defs,
    results.defs,
    audits.defs,
    rescoring.defs,
    epochs.defs,
    exports.defs,
    upkeep.defs,
    dg.Definitions(
        resources=resources_of(),
        loggers={"console": dg.json_console_logger},
        executor=here_or_on_workers,
    ),
)
