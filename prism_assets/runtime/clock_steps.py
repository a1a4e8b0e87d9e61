"""Keeps the daemon at work when the clock is stepped back.

Dagster times its loops and its sensors by the clock, so each would sleep until the clock had caught
up. The daemon therefore ends, for its supervisor to start it again, and a tick that lies in the
future does not count.
"""

import logging
import signal
import threading
import time
from typing import Any

from dagster._daemon import sensor as daemon

LONGEST_STEP_S, LOOK_PERIOD_S = 30, 5
log = logging.getLogger(__name__)


def wait_for_a_step_back() -> float:
    """Returns its size in seconds. A shorter step than LONGEST_STEP_S is simply waited out."""
    lead_s = time.time() - time.monotonic()
    while True:
        time.sleep(LOOK_PERIOD_S)
        before_s, lead_s = lead_s, time.time() - time.monotonic()
        if before_s - lead_s > LONGEST_STEP_S:
            return before_s - lead_s


def _end_at_a_step_back() -> None:
    step_s = wait_for_a_step_back()
    log.warning("the clock went back %.0f s, so the daemon ends, to be started again", step_s)
    signal.raise_signal(signal.SIGINT)


def ticked_in_the_future(state: Any) -> bool:
    return (daemon.get_elapsed(state) or 0) < 0


def install() -> None:
    """Call it in the daemon's process, before the daemon starts."""
    threading.Thread(target=_end_at_a_step_back, name="clock steps", daemon=True).start()
