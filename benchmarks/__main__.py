"""python -m benchmarks [NAME...] runs the named benchmarks, or all of them."""

import importlib
import sys

from benchmarks.comparison import Comparison
from prism_cli.output import print_table

BENCHMARKS = (
    "small_runs", "disk", "meter", "examiner", "long_context", "training", "intake", "routes",
    "rescoring", "lake", "lake_growth", "growth", "idle", "start", "runtime", "corpus", "artifacts",
    "composite", "screening", "causality", "ceiling", "references",
)  # fmt: skip


def _row(each: Comparison) -> list[str]:
    ours, baseline = (f"{figure:.4g} {each.unit}" for figure in (each.ours, each.baseline))
    return [each.work, ours, baseline, each.against, f"{each.ratio:.3g}"]


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
        sys.exit(f"no benchmark {min(unknown)!r}; choose from {', '.join(BENCHMARKS)}")
    for name in sys.argv[1:] or BENCHMARKS:
        print(f"Measuring {name}.", file=sys.stderr)
        rows = [_row(each) for each in importlib.import_module(f"benchmarks.{name}").measure()]
        print_table(["work", "ours", "baseline", "which is", "ours / baseline"], rows, title=name)
