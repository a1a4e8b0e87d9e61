"""A signed 60 KB patch, over HTTP to the 202, on a tree the size of the real pin.

The tree has 2,182 files and 30 MB. The patch adds modules of `prism_core`, as ordinary Python.
"""

import resource
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import httpx

import prism_core
from benchmarks.comparison import Comparison
from prism_cli.serving.http import serve_in_background
from prism_core.intake import Bundle, new_files_patch, write_zip
from prism_core.request_auth import sign_request
from prism_core.sr25519 import Keypair
from prism_resources.chain.local import LocalChain
from prism_resources.pin import Pin, tree_hash
from prism_resources.platform import Platform
from prism_resources.settings import Settings

FILES, PATCH_BYTES, REPEATS, MINERS = 2182, 60_000, 9, 256
ENTRY = "def build_model(ctx): ...\ndef train(model, ctx): ...\n"
PATH = "/v1/submissions"


def measure() -> list[Comparison]:
    miners, modules, pairs = [Keypair.generate() for _ in range(MINERS)], _modules(), []
    with tempfile.TemporaryDirectory() as scratch:
        platform = Platform(Settings(home=Path(scratch, "home"), dev_epoch_seconds=3600))
        platform.pin = pin = _pin(Path(scratch, "pin"))
        for miner in miners:
            platform.chain.welcome(miner.hotkey)
        assert isinstance(platform.chain, LocalChain)
        platform.chain.advance()
        receiver = platform.signing_key.hotkey
        with serve_in_background(platform) as url, httpx.Client(trust_env=False) as client:
            for number, miner in enumerate(miners[: REPEATS + 1]):
                patch = new_files_patch({**modules, "entry.py": f"{ENTRY}SEED = {number}\n"})
                body = write_zip(Bundle(pin.pin_id, patch, 'entry = "entry.py"'))
                headers = {"Content-Type": "application/zip", "Connection": "close"}
                headers |= sign_request(
                    miner, "POST", PATH, body, receiver=receiver, now_ns=time.time_ns()
                )
                request = client.build_request("POST", url + PATH, content=body, headers=headers)
                copy = Path(scratch, "copy")
                ours = _timed(partial(_submit, client, request))
                pairs.append((ours, _timed(partial(_whole_tree, pin.root, copy, patch))))
                shutil.rmtree(copy)
        platform.store.close()
    return [
        Comparison(
            work="take in a signed 60 KB patch over HTTP",
            unit=unit,
            # The first request opens the store and hashes the pin.
            ours=statistics.median(ours[clock] for ours, _ in pairs[1:]),
            baseline=statistics.median(baseline[clock] for _, baseline in pairs[1:]),
            against="hash, copy and patch the whole tree",
        )
        for clock, unit in enumerate(("CPU s", "s"))
    ]


def _pin(root: Path) -> Pin:
    for number in range(FILES):
        path = root / f"package{number % 200}" / f"module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"VALUE = {number:08}\n" * 805)
    return Pin(pin_id="bench", root=root, content_sha256=tree_hash(root))


def _modules() -> dict[str, str]:
    modules: dict[str, str] = {}
    for number, path in enumerate(sorted(Path(prism_core.__file__).parent.rglob("*.py"))):
        more = {**modules, f"model/part{number}.py": path.read_text()}
        if len(new_files_patch(more)) <= PATCH_BYTES:
            modules = more
    return modules


def _submit(client: httpx.Client, request: httpx.Request) -> None:
    response = client.send(request)
    assert response.status_code == 202, response.text


def _whole_tree(root: Path, copy: Path, patch: bytes) -> None:
    tree_hash(root)
    shutil.copytree(root, copy)
    subprocess.run(["git", "apply"], input=patch, cwd=copy, check=True)


def _timed(work: Callable[[], None]) -> tuple[float, float]:
    """CPU seconds, those of client, server and git together, and seconds on the clock."""
    cpu_s, wall_s = _cpu_s(), time.perf_counter()
    work()
    return _cpu_s() - cpu_s, time.perf_counter() - wall_s


def _cpu_s() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime
