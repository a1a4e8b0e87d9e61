"""List and detail routes over HTTP, at 10,000 submissions against the same at 1,000."""

import contextlib
import statistics
import tempfile
import time
from pathlib import Path

import httpx

from benchmarks.comparison import Comparison
from benchmarks.stored_runs import stock
from prism_cli.serving.http import serve_in_background
from prism_resources.platform import Platform
from prism_resources.settings import Settings

MANY, FEW, REPEATS = 10_000, 1_000, 15
ROUTES = (
    "/v1/submissions",
    "/v1/submissions?status=terminated",
    "/v1/submissions?miner={miner}&limit=3",  # as many as the smaller store has of each miner
    "/v1/submissions/{scored}",
    "/v1/submissions/{queued}",
    "/v1/submissions/{scored}/events",
    "/v1/jobs",
    "/v1/status",
    "/",
    "/submissions",
    "/submissions/{scored}",
    "/submissions?q=unmatched",
    "/compare?a={scored}&b={scored}",
    "/rules",
)


def measure() -> list[Comparison]:
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(httpx.Client(trust_env=False))
        sites = [_serve(stack, size) for size in (MANY, FEW)]
        found = []
        for route in ROUTES:
            pairs = [[_cpu_ms(client, urls[route]) for urls in sites] for _ in range(REPEATS)]
            many, few = map(statistics.median, zip(*pairs, strict=True))
            work, against = f"GET {route} at {MANY:,}", f"the same at {FEW:,} submissions"
            found.append(
                Comparison(work=work, unit="CPU ms", ours=many, baseline=few, against=against)
            )
        return found


def _serve(stack: contextlib.ExitStack, size: int) -> dict[str, str]:
    """Each route's URL. A tenth of the submissions are queued; the last in line is asked for."""
    home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    platform = Platform(Settings(home=home, dev_epoch_seconds=3600, reads_per_minute=0))
    stack.callback(platform.store.close)
    ids = stock(platform, scored=size - size // 10, queued=size // 10)
    with platform.store.read() as tx:
        row = tx.submissions.get(ids[size // 2])
    url = stack.enter_context(serve_in_background(platform))
    names = {"miner": row.miner_hotkey, "scored": row.id, "queued": ids[-1]}
    return {route: url + route.format(**names) for route in ROUTES}


def _cpu_ms(client: httpx.Client, url: str) -> float:
    """The server's alone. The client's, which is this thread's, would pull a ratio towards 1."""
    started = time.process_time() - time.thread_time()
    client.get(url).raise_for_status()
    return 1000 * (time.process_time() - time.thread_time() - started)
