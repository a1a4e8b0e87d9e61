"""Runs one of Dagster's programs with PRISM's JSON log.

python -m prism_assets.runtime.logged MODULE ARGUMENT...
"""

import gc
import runpy
import sys

from prism_resources import logs

if __name__ == "__main__":
    logs.configure()
    if (module := sys.argv.pop(1)) == "dagster._daemon":
        from prism_assets.runtime import clock_steps, resting

        clock_steps.install()
        resting.install()
        # Each minute's reload of the definitions leaves cycles. Python collects them once they are
        # a quarter of its other objects, so the imported ones are taken out of that count.
        gc.freeze()
        gc.collect()
    runpy.run_module(module, run_name="__main__", alter_sys=True)
