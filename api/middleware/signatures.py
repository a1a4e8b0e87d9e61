"""Bounds what forged signatures can cost, without refusing a miner.

Nothing but the check tells a miner's request from a forgery that names their hotkey, and behind
the gateway both have one address. Any allowance on checks could therefore be spent by a forger to
shut the miner out. So checks are never refused, but wait for a single thread.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from time import sleep, thread_time

from api.auth import Verdict
from prism_core.errors import Refusal

_Job = tuple[Callable[[], Verdict], Future[Verdict]]


class SignatureQueue:
    """Runs one check at a time. Hotkeys take turns, so forging one does not hold up the others.

    After a failed check the thread rests for as long as it worked, so forgeries get half a core.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="signatures")
        self._waiting: dict[str, deque[_Job]] = {}
        self._lock = threading.Lock()

    async def check(self, hotkey: str, verify: Callable[[], Verdict]) -> Verdict:
        verdict: Future[Verdict] = Future()
        with self._lock:
            self._waiting.setdefault(hotkey, deque()).append((verify, verdict))
        self._thread.submit(self._check_next)
        return await asyncio.wrap_future(verdict)

    def _check_next(self) -> None:
        with self._lock:
            jobs = self._waiting.pop(hotkey := next(iter(self._waiting)))
            verify, verdict = jobs.popleft()
            if jobs:
                self._waiting[hotkey] = jobs
        if not verdict.set_running_or_notify_cancel():
            return
        started_s = thread_time()
        try:
            verdict.set_result(found := verify())
        except Exception as error:  # noqa: BLE001  (the waiting request raises it)
            verdict.set_exception(error)
        else:
            if isinstance(found, Refusal):
                sleep(thread_time() - started_s)
