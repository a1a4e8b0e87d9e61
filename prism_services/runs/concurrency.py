"""Calls many pods or providers at once, so that a slow one delays no other."""

import logging
import threading
import time
from collections.abc import Callable, Iterable

from prism_core.errors import PrismError

log = logging.getLogger(__name__)


def run_concurrently(calls: Iterable[Callable[[], object]], *, wait_s: float) -> None:
    """Waits up to `wait_s`. A slower call carries on, so each must store its own result."""
    threads = [threading.Thread(target=_try, args=[call], daemon=True) for call in calls]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + wait_s
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))


def _try(call: Callable[[], object]) -> None:
    try:
        call()
    except (PrismError, OSError) as error:
        log.warning("this will be tried again: %s", error)
