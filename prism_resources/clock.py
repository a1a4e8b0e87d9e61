"""Gives the time in Unix milliseconds, as the store and the API record it."""

import time


def now_ms() -> int:
    return time.time_ns() // 1_000_000
