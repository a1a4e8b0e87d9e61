"""python -m tests.fuzz [--seconds S] [--seed N] [--case N] [TARGET ...]"""

import argparse
import itertools
import sys

from tests.fuzz import archives, jail, pod, uploads
from tests.fuzz.harness import fuzz, stand_guard

TARGETS = uploads.TARGETS | jail.TARGETS | pod.TARGETS | archives.TARGETS
CASE_LIMIT_S = 2


def main():
    parser = argparse.ArgumentParser(description="Without --seconds, the few cases that CI runs.")
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(TARGETS)}; all by default")
    parser.add_argument("--seconds", type=float, help="CPU time, shared evenly among the targets")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--case", type=int, help="run only this one")
    options = parser.parse_args()
    names = options.targets or list(TARGETS)
    if unknown := set(names) - TARGETS.keys():
        parser.error(f"no such target: {', '.join(sorted(unknown))}")

    stand_guard()
    found = 0
    for name in names:
        target, limits = TARGETS[name], {}
        numbers = range(target.brief_cases)
        if options.seconds:
            numbers = itertools.count()
            limits = {"seconds": options.seconds / len(names), "case_limit_s": CASE_LIMIT_S}
        if options.case is not None:
            numbers = [options.case]
        tally = fuzz(name, target, seed=options.seed, numbers=numbers, **limits)
        print(
            f"{name}: {tally.cases} cases, {tally.accepted} accepted, {tally.refused} refused, "
            f"{len(tally.findings)} findings",
            *(f"  {place}, {example}" for place, example in tally.findings.items()),
            sep="\n",
            flush=True,
        )
        found += len(tally.findings)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
