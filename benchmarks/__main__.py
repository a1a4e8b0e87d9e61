"""python -m benchmarks [NAME...] runs the named benchmarks, or all of them."""

import importlib
import sys

from prism_cli.output import print_table

BENCHMARKS = ("intake", "corpus", "causality", "composite", "screening", "lake", "artifacts")

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
        sys.exit(f"no benchmark {min(unknown)!r}; choose from {', '.join(BENCHMARKS)}")
    print_table(
        ["work", "ours", "baseline", "which is", "ours / baseline"],
        (
            [
                c.work,
                f"{c.ours:.4g} {c.unit}",
                f"{c.baseline:.4g} {c.unit}",
                c.against,
                f"{c.ratio:.2f}",
            ]
            for name in sys.argv[1:] or BENCHMARKS
            for c in importlib.import_module(f"benchmarks.{name}").measure()
        ),
    )
