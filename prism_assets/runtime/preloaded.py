"""What the launcher loads once, before it forks any run. Nothing here may open a connection."""

import gc
import importlib

from prism_assets.definitions import defs
from prism_resources import logs

LOADED_LATE = (
    "dagster._cli.api",
    "httpcore",
    "matplotlib.backends.backend_agg",
    "matplotlib.figure",
    "prism_assets.runtime.sqlite_storage",
    "prism_assets.runtime.storage",
    "prism_resources.compute.lium",
    "prism_resources.compute.verda.backend",
    "prism_resources.vault",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
    "upath.core",
)

logs.configure()
for name in LOADED_LATE:
    importlib.import_module(name)
defs.get_repository_def().load_all_definitions()
gc.freeze()  # or each run's first collection would copy every page
