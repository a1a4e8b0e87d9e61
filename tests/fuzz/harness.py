"""Runs cases, and holds each to the property: a result or the parser's own refusal, and no more."""

import json
import os
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

MAX_REFUSAL_CHARS = 5000
WRITTEN_ARGUMENT = {"open": 0, "os.mkdir": 0, "os.rename": 1, "os.link": 1, "os.symlink": 1}
_fences = []


class Breach(BaseException):
    """Not an Exception, so that no handler in a parser can swallow it."""


class Refused(Exception):
    """Stands for a parser's refusal whose own text is never shown as it is."""


@dataclass(frozen=True)
class Target:
    make: Callable
    """From a random.Random to a case."""
    read: Callable
    """Takes a case and an empty folder, the only place where it may write."""
    refusal: type[Exception]
    brief_cases: int


@dataclass
class Tally:
    accepted: int = 0
    refused: int = 0
    cases: int = 0
    findings: dict[str, str] = field(default_factory=dict)
    """By where it was raised, the first case that showed it."""


def fuzz(name, target, *, seed, numbers, seconds=None, case_limit_s=0):
    """A case depends on nothing but its target, seed and number. Seconds are of CPU time."""
    tally, started = Tally(), time.process_time()
    with tempfile.TemporaryDirectory(prefix="prism-fuzz-") as scratch:
        folder = Path(scratch).resolve() / "case"
        for number in numbers:
            if seconds is not None and time.process_time() - started > seconds:
                break
            case = target.make(random.Random(f"{name}/{seed}/{number}"))
            folder.mkdir()
            tally.cases += 1
            try:
                is_accepted = _attempt(target, case, folder, case_limit_s)
            except (Exception, Breach) as error:  # noqa: BLE001 - any other is what we look for
                frame = traceback.extract_tb(error.__traceback__)[-1]
                place = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
                tally.findings.setdefault(place, f"case {number}: {ascii(str(error))[:200]}")
            else:
                tally.accepted += is_accepted
                tally.refused += not is_accepted
            shutil.rmtree(folder)
    return tally


def check_storable(document):
    """As strict JSON in UTF-8, and in PostgreSQL, which can read no field beside a NUL."""
    text = json.dumps(document, allow_nan=False, ensure_ascii=False)
    text.encode()
    assert "\\u0000" not in text.replace("\\\\", ""), "it holds a NUL"


def stand_guard():
    """For good: an audit hook cannot be taken out again, so call this in a process of its own."""
    sys.dont_write_bytecode = True
    sys.addaudithook(_stop_stray_writes)
    signal.signal(signal.SIGPROF, _stop_slow_case)


def _attempt(target, case, folder, limit_s):
    _fences.append(folder)
    signal.setitimer(signal.ITIMER_PROF, limit_s)
    try:
        target.read(case, folder)
    except target.refusal as refusal:
        assert 0 < len(str(refusal)) <= MAX_REFUSAL_CHARS, "its refusal is empty or endless"
        check_storable(str(refusal))
        return False
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        _fences.pop()
    return True


def _stop_stray_writes(event, arguments):
    if not _fences or event not in WRITTEN_ARGUMENT:
        return
    path = arguments[WRITTEN_ARGUMENT[event]]
    if isinstance(path, int) or (event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        return
    if not Path(os.path.realpath(os.fsdecode(path))).is_relative_to(_fences[-1]):
        raise Breach(f"it tried to write {path!r}")


def _stop_slow_case(*_):
    raise Breach("it took too long")
