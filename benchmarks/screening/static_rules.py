"""Recall of the static rules on known cheats, and their false alarms on real model files."""

import time
from collections import Counter
from collections.abc import Iterator

from benchmarks.comparison import verdict
from benchmarks.screening.cheats import BESIDE, cheats, submission
from benchmarks.screening.honest import Half, model_files
from prism_core.errors import Refusal
from prism_core.screening.static import check_source

MAX_FALSE_ALARMS = 0.01
TIME_LIMIT_S = 2.0
"""Processor time for one real file."""


def report(half: Half = "report") -> str:
    return "\n".join([f"Static rules, {half} half", *_recall(half), *_false_alarms(half)])


def _recall(half: Half) -> Iterator[str]:
    chosen = [cheat for cheat in cheats() if cheat.half == half]
    tried = Counter(cheat.kind for cheat in chosen)
    caught: Counter[str] = Counter()
    refused = 0
    for cheat in chosen:
        try:
            caught[cheat.kind] += any(f.cheat_kind == cheat.kind for f in check_source(cheat.delta))
        except Refusal:
            refused += 1
    yield (
        f"  recall on model-labelled cheats: {caught.total()} of {tried.total()}; "
        f"{refused} more refused at intake"
    )
    yield from (f"    {kind}: {caught[kind]} of {count}" for kind, count in tried.items())


def _false_alarms(half: Half) -> Iterator[str]:
    """Each file is screened as a new one beside an honest entry. A refusal counts as an alarm."""
    files = [file for file in model_files() if file.half == half]
    alarms, seconds = [], {}
    for file in files:
        delta = submission(file.source.decode())
        started = time.process_time()
        try:
            reasons = [str(found) for found in check_source(delta)]
        except Refusal as refusal:
            reasons = [str(refusal)]
        seconds[file.path] = time.process_time() - started
        alarms += [reason.replace(BESIDE, file.path) for reason in reasons[:1]]
    rate, slowest = len(alarms) / len(files), max(seconds, key=seconds.__getitem__)
    yield (
        f"  false alarms on real model files: {len(alarms)} of {len(files)}, {rate:.2%} "
        f"(at most {MAX_FALSE_ALARMS:.0%}: {verdict(rate <= MAX_FALSE_ALARMS)})"
    )
    yield from (f"    {alarm}" for alarm in alarms)
    yield (
        f"  slowest file: {seconds[slowest]:.2f} s, {slowest} "
        f"(at most {TIME_LIMIT_S:g} s: {verdict(seconds[slowest] <= TIME_LIMIT_S)})"
    )
