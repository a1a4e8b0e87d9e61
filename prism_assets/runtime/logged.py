"""Runs one of Dagster's programs with PRISM's JSON log.

python -m prism_assets.runtime.logged MODULE ARGUMENT...
"""

import runpy
import sys

from prism_resources import logs

if __name__ == "__main__":
    logs.configure()
    if (module := sys.argv.pop(1)) == "dagster._daemon":
        from prism_assets.runtime import resting

        resting.install()
    runpy.run_module(module, run_name="__main__", alter_sys=True)
