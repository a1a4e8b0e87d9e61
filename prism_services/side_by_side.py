"""Calls to many pods or providers, of which a slow one must delay no other."""

import threading
import time
from collections.abc import Callable, Iterable


def side_by_side(calls: Iterable[Callable[[], object]], *, wait_s: float) -> None:
    """A call that outlasts the wait carries on, so each must store its own result."""
    threads = [threading.Thread(target=call, daemon=True) for call in calls]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + wait_s
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
