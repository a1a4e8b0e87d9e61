"""One copy check against 1,000 indexed entries, with AutoModel as the pin."""

import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.comparison import Comparison, verdict
from benchmarks.screening.clones import KINDS, clone
from benchmarks.screening.honest import automodel_sources, model_files
from prism_core.intake import Bundle
from prism_core.screening.copy_gate import Fingerprint, compare, fingerprint
from prism_core.screening.source import Delta
from prism_core.submission import Submission
from prism_resources.pin import Pin, tree_hash
from prism_resources.pin.tree import File, write_tree
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from prism_services.screening.copy_gate import index_version, nearest, published_fingerprints

ENTRIES, DISTINCT, CHECKS, LIMIT_S = 1000, 100, 5, 1.0


def measure() -> list[Comparison]:
    """The entries are 100 real model files, ten times each; the candidates are clones of five."""
    rng = random.Random(0)
    files = rng.sample([f for f in model_files() if f.library == "transformers"], DISTINCT)
    copies = [Delta(files=clone(file.source, KINDS, rng)) for file in files[:CHECKS]]
    with tempfile.TemporaryDirectory() as scratch:
        platform = _platform(Path(scratch))
        known = published_fingerprints(platform, index_version(platform))
        candidate = fingerprint(copies[0], known)
        started, prints = time.perf_counter(), []
        for file in files:
            prints.append(fingerprint(Delta(files={file.path: file.source}), known))
            compare(candidate, prints[-1])
        in_turn = (time.perf_counter() - started) * ENTRIES / DISTINCT
        _fill(platform, prints)
        seconds = []
        for copy, original in zip(copies, prints, strict=False):
            started = time.perf_counter()
            found = nearest(platform, copy, hotkey="", coldkey=None, before_ms=ENTRIES)
            seconds.append(time.perf_counter() - started)
            best = found[0].similarity_bps if found else 0
            if best < compare(fingerprint(copy, known), original):
                raise AssertionError("the index missed what a direct comparison finds")
        platform.store.close()
    work, against = "copy check, 1,000 entries", "read and compare each in turn (100, times ten)"
    ours = statistics.median(seconds)
    return [Comparison(work=work, unit="s", ours=ours, baseline=in_turn, against=against)]


def report() -> Iterator[str]:
    for each in measure():
        met = verdict(each.ours <= LIMIT_S)
        yield f"One {each.work}: {each.ours:.2f} s, limit {LIMIT_S:.0f} s: {met}"
        yield f"  {each.against}: {each.baseline:.1f} s"


def _platform(scratch: Path) -> Platform:
    platform, root = Platform(Settings(home=scratch / "home", database_url=None)), scratch / "pin"
    write_tree(root, ((path, File(text)) for path, text in automodel_sources().items()))
    platform.pin = Pin(pin_id="bench", root=root, content_sha256=tree_hash(root))
    return platform


def _fill(platform: Platform, prints: list[Fingerprint]) -> None:
    version = index_version(platform)
    with platform.store.write() as tx:
        for number in range(ENTRIES):
            bundle = Bundle("bench", str(number).encode())
            row = Submission(
                id=bundle.submission_id,
                miner_hotkey=f"{number:064x}",
                miner_coldkey=None,
                label=None,
                epoch=0,
                profile=platform.settings.profile,
                recipe=platform.recipe.version,
                competition_id=platform.recipe.competition_id,
                created_at_ms=number,
                updated_at_ms=number,
            )
            tx.submissions.add(row, bundle)
            tx.fingerprints.add(row.id, version, prints[number % len(prints)])
