"""Checking a 60 KB patch against a tree the size of the real pin: 2,182 files, 30 MB."""

import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.comparison import Comparison
from prism_core.intake import Bundle, new_files_patch
from prism_resources.pin import Pin, tree_hash

FILES, REPEATS = 2182, 7
ENTRY = "def build_model(ctx): ...\ndef train(model, ctx): ...\n" + "WIDTH = 1024\n" * 4300


def measure() -> list[Comparison]:
    bundle = Bundle(
        pin_id="bench", patch=new_files_patch({"entry.py": ENTRY}), prism_toml='entry = "entry.py"'
    )
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "pin")
        for number in range(FILES):
            path = root / f"package{number % 200}" / f"module{number}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"VALUE = {number:08}\n" * 805)
        pin = Pin(pin_id="bench", root=root, content_sha256=tree_hash(root))
        pin.verify()

        def whole_tree() -> None:
            tree_hash(root)
            copy = shutil.copytree(root, Path(tempfile.mkdtemp(dir=scratch), "tree"))
            subprocess.run(["git", "apply"], input=bundle.patch, cwd=copy, check=True)

        pairs = [(_timed(lambda: pin.check(bundle)), _timed(whole_tree)) for _ in range(REPEATS)]
    ours, baseline = map(statistics.median, zip(*pairs, strict=True))
    against = "hash, copy and patch the whole tree"
    return [
        Comparison(work="check a patch", unit="s", ours=ours, baseline=baseline, against=against)
    ]


def _timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
