"""python -m benchmarks [NAME...] runs the named benchmarks, or all of them."""

import sys

from benchmarks import intake
from prism_cli.output import print_table

BENCHMARKS = {"intake": intake.measure}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - BENCHMARKS.keys():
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
            for c in BENCHMARKS[name]()
        ),
    )
