"""python -m benchmarks.screening [tune] prints the report for the reported half, or the other."""

import sys

from benchmarks.screening import copy_gate, lookup, static_rules
from benchmarks.screening.honest import Half

if __name__ == "__main__":
    if sys.argv[1:] not in ([], ["tune"]):
        sys.exit("usage: python -m benchmarks.screening [tune]")
    half: Half = "tune" if sys.argv[1:] else "report"
    for lines in (copy_gate.report(half), lookup.report()):
        for line in lines:
            print(line, flush=True)
    print(static_rules.report(half))
