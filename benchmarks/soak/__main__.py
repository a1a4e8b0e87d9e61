"""python -m benchmarks.soak [SEED...] runs the soak once for each seed, and stops at a failure."""

import argparse
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks.soak.run import soak

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=[1, 2, 3], metavar="SEED")
    parser.add_argument("--hotkeys", type=int, default=256)
    parser.add_argument("--minutes", type=float, default=40, help="the time limit for each seed")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that all it started is ended
    for seed in arguments.seeds:
        folder = Path(tempfile.mkdtemp(prefix=f"prism-soak-{seed}-"))
        print(f"Seed {seed}, in {folder}", flush=True)
        if broken := soak(folder, seed, hotkeys=arguments.hotkeys, limit_s=60 * arguments.minutes):
            sys.exit("\n".join([f"Seed {seed} FAILED. Its home and logs are kept.", *broken[:40]]))
        shutil.rmtree(folder)
        print(f"Seed {seed} passed.", flush=True)
