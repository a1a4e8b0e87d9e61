"""The time of day, as the store and the API keep it."""

import time


def now_ms() -> int:
    return time.time_ns() // 1_000_000
