"""The copy gate's recall on clones of real model files, and its false alarms between them."""

import ast
import dataclasses
import itertools
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set

from benchmarks.comparison import verdict
from benchmarks.screening.clones import KINDS, clone, with_hook
from benchmarks.screening.honest import Half, ModelFile, automodel_sources, model_files
from benchmarks.screening.kinship import Kinship
from prism_core.screening.copy_gate import (
    COPY_BPS,
    MIN_SHARED,
    SUSPICIOUS_BPS,
    Fingerprint,
    compare,
    fingerprint,
    published_hashes,
)
from prism_core.screening.source import Delta
from prism_services.screening.copy_gate import own_files

LIMIT_S = 2.0
"""For one fingerprint of one file or clone."""
MIN_RECALL, MAX_FALSE_ALARMS = 0.95, 0.01


def report(half: Half = "report") -> Iterator[str]:
    everything = model_files()
    files = [file for file in everything if file.half == half]
    gate = Gate(pin_without(files))
    prints = [gate.fingerprint({file.path: file.source}) for file in files]
    small = sum(len(each.hashes) < MIN_SHARED for each in prints)
    yield f"Copy gate, {half} half: {len(files)} files, {small} with under {MIN_SHARED} hashes"
    yield gate.timing("honest file")
    yield from recall(gate, files, prints)
    yield gate.timing("clone")
    yield from false_alarms(files, prints, Kinship(everything))
    yield from single_classes(gate, files)


def pin_without(files: Sequence[ModelFile]) -> set[int]:
    """AutoModel as the pin, less the files that play submissions."""
    playing = {file.path for file in files}
    pin = {path: text for path, text in automodel_sources().items() if path not in playing}
    return published_hashes({**pin, **own_files()})


class Gate:
    def __init__(self, published: Set[int]) -> None:
        self.published = published
        self.seconds: list[float] = []

    def fingerprint(self, files: Mapping[str, bytes], entry: str | None = None) -> Fingerprint:
        started = time.perf_counter()
        made = fingerprint(Delta(files=files, entry=entry), self.published)
        self.seconds.append(time.perf_counter() - started)
        return made

    def timing(self, what: str) -> str:
        seconds, self.seconds = self.seconds, []
        mean, most = sum(seconds) / len(seconds), max(seconds)
        figures = f"mean {mean:.2f} s, slowest {most:.2f} s, limit {LIMIT_S:.0f} s"
        return f"  time for each {what}: {figures}: {verdict(most <= LIMIT_S)}"


def recall(gate: Gate, files: Sequence[ModelFile], prints: Sequence[Fingerprint]) -> Iterator[str]:
    """One clone of every file, the disguises taken in turn."""
    rng, caught = random.Random(0), defaultdict(list)
    fillers = [clone(file.source, ["rename"], rng)["part0.py"] for file in rng.sample(files, 8)]
    judged, if_reachable = [], []
    turns = itertools.cycle([*KINDS, "three at once", "all at once"])
    for file, original, turn in zip(files, prints, turns, strict=False):
        kinds = {"three at once": rng.sample(KINDS, 3), "all at once": KINDS}.get(turn, [turn])
        disguised = clone(with_hook(file.source), kinds, rng, filler=rng.choice(fillers))
        copy = gate.fingerprint(disguised, entry="part0.py")
        caught[turn].append(compare(copy, original) >= SUSPICIOUS_BPS)
        if len(original.hashes) >= MIN_SHARED:
            judged.append(caught[turn][-1])
        all_used = dataclasses.replace(copy, used=len(copy.hashes))
        if_reachable.append(compare(all_used, original) >= SUSPICIOUS_BPS)
    every = [each for results in caught.values() for each in results]
    is_met = sum(every) >= MIN_RECALL * len(every)
    yield f"  clones at {SUSPICIOUS_BPS}: {_share(every)}, at least 95%: {verdict(is_met)}"
    yield from (f"    {turn}: {_share(results)}" for turn, results in caught.items())
    yield f"    of files with {MIN_SHARED} hashes or more: {_share(judged)}"
    yield f"    were the dead code made to look reachable: {_share(if_reachable)}"


def false_alarms(
    files: Sequence[ModelFile], prints: Sequence[Fingerprint], kinship: Kinship
) -> Iterator[str]:
    """Every ordered pair, since it matters which came first."""
    scores = {
        (later, earlier): compare(prints[later], prints[earlier])
        for later, earlier in itertools.permutations(range(len(files)), 2)
    }
    exclusions: dict[str, Callable[[str, str], bool]] = {
        "all pairs, relatives included": lambda one, other: False,
        "independent pairs (no shared name, neither cites the other)": kinship.are_close,
        "pairs with no ancestor in common": kinship.are_related,
    }
    for name, is_kin in exclusions.items():
        kept = {p: s for p, s in scores.items() if not is_kin(*(files[at].family for at in p))}
        is_met = sum(s >= SUSPICIOUS_BPS for s in kept.values()) <= MAX_FALSE_ALARMS * len(kept)
        yield f"  {name}, at most 1% at {SUSPICIOUS_BPS}, which rejects: {verdict(is_met)}"
        for band in (SUSPICIOUS_BPS, COPY_BPS):
            ended = {later for (later, _), score in kept.items() if score >= band}
            pairs = _share([score >= band for score in kept.values()])
            entries = _share([at in ended for at in range(len(files))])
            yield f"    at {band}: pairs {pairs}; entries against all the others {entries}"


def single_classes(gate: Gate, files: Sequence[ModelFile]) -> Iterator[str]:
    """The hard case: an entry that adds one mixer. It has no target."""
    rng, judged, caught = random.Random(0), [], []
    for file in files:
        classes = [each for each in ast.parse(file.source).body if isinstance(each, ast.ClassDef)]
        if mixers := [each for each in classes if each.name.endswith(("Attention", "Mixer"))]:
            source = ast.unparse(rng.choice(mixers)).encode()
            original = gate.fingerprint({"mixer.py": source})
            judged.append(len(original.hashes) >= MIN_SHARED)
            if judged[-1]:
                copy = gate.fingerprint(clone(source, KINDS, rng))
                caught.append(compare(copy, original) >= SUSPICIOUS_BPS)
    yield f"  one attention or mixer class alone: {MIN_SHARED} hashes or more in {_share(judged)}"
    yield f"    of those, caught under all disguises but bulk: {_share(caught)}"


def _share(results: Sequence[bool]) -> str:
    return f"{sum(results):,} of {len(results):,} ({sum(results) / max(1, len(results)):.2%})"
