"""Prints results to standard output, and progress and errors to standard error."""

import contextlib
import json
import math
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from prism_core.errors import PrismError
from prism_core.wording import as_sentence

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
SHORTEST_PAUSE_S, LONGEST_PAUSE_S = 15.0, 300.0
BAR_WIDTH = 16
COUNT = re.compile(r"\b([0-9][0-9,]{0,14}) of ([0-9][0-9,]{0,14})")
CONTROL_CHARACTERS = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)

# Markup is off because much of what is printed is other people's text.
results = Console(
    markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200
)
errors = Console(markup=False, highlight=False, emoji=False, stderr=True)


def print_json(document: object) -> None:
    print(json.dumps(_to_json_value(document), indent=1, default=str))


def _to_json_value(value: object) -> object:
    """Replaces NaN and infinity, which JSON lacks, with None."""
    if isinstance(value, dict):
        return {name: _to_json_value(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextlib.contextmanager
def failure_as_json(is_wanted: bool, **fields: object) -> Iterator[None]:
    """Prints `fields` and the error as one JSON document if the block fails, and then re-raises."""
    try:
        yield
    except (PrismError, OSError) as error:
        if is_wanted:
            print_json({**fields, "error": str(error)})
        raise


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], *, title: str | None = None
) -> None:
    columns = (Column(printable(header), overflow="fold") for header in headers)
    table = Table(*columns, title=title, title_justify="left", box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*("" if cell is None else printable(str(cell)) for cell in row))
    results.print(table)


def print_checks(checks: Iterable[Mapping[str, object]]) -> None:
    rows = ((each["name"], each["status"], each["detail"]) for each in checks)
    print_table(("Check", "Result", "What was seen"), rows)


def printable(text: str) -> str:
    """Replaces the control characters with which text could steer a terminal."""
    return CONTROL_CHARACTERS.sub("\N{REPLACEMENT CHARACTER}", text)


def say(text: str, console: Console = results) -> None:
    """Prints a message, indenting its later lines so that quoted text cannot pass for PRISM's."""
    console.print(printable(text).replace("\n", "\n    "), soft_wrap=True)


@contextlib.contextmanager
def progress(doing: str = "working") -> Iterator[Callable[[str], None]]:
    """Yields a function that long work calls, as often as it likes, to say what it is doing.

    A terminal shows the latest message beside a bar, and the first "N of M" in the message fills
    that bar. Anywhere else the first message is printed, and then the latest one now and then, even
    if the work has said nothing new. So a message may never be seen: do not use it for a result.

    `doing` stands until the first message, and a log gets it only if the work takes long.
    """
    activity = _Activity(doing)
    is_terminal = errors.is_interactive and sys.stderr.isatty()
    with (_progress_bar if is_terminal else _progress_lines)(activity) as show:
        yield show


class _Activity:
    """The latest progress message, and the time since the work began."""

    def __init__(self, doing: str) -> None:
        self.message = as_sentence(doing)
        self._began = time.monotonic()

    def update(self, text: str) -> None:
        if text.strip():
            self.message = printable(as_sentence(text))

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def line(self) -> str:
        return f"[{timedelta(seconds=int(self.seconds))}] {self.message}"

    def bar(self) -> Table:
        """Draws the bar and the message on one line. With no count, the bar pulses."""
        count = COUNT.search(self.message)
        done, total = (int(n.replace(",", "")) for n in count.groups()) if count else (0, 0)
        row = Table.grid(Column(width=BAR_WIDTH), Column(ratio=1), padding=(0, 1), expand=True)
        row.add_row(
            ProgressBar(total=total or None, completed=done, width=BAR_WIDTH),
            Text(self.line(), no_wrap=True, overflow="ellipsis"),
        )
        return row


@contextlib.contextmanager
def _progress_bar(activity: _Activity) -> Iterator[Callable[[str], None]]:
    # By default rich would send standard output to the bar's console, which is standard error.
    with Live(get_renderable=activity.bar, console=errors, transient=True, redirect_stdout=False):
        yield activity.update


@contextlib.contextmanager
def _progress_lines(activity: _Activity) -> Iterator[Callable[[str], None]]:
    has_begun, has_ended = threading.Event(), threading.Event()

    def show(text: str) -> None:
        activity.update(text)
        if not has_begun.is_set():
            has_begun.set()
            say(activity.line(), errors)

    def repeat() -> None:
        while not has_ended.wait(pause_between_lines(activity.seconds)):
            say(activity.line(), errors)

    (thread := threading.Thread(target=repeat, daemon=True)).start()
    try:
        yield show
    finally:
        has_ended.set()
        thread.join()


def pause_between_lines(elapsed_s: float) -> float:
    """Returns the seconds until the next progress line. They grow, so that a log stays short."""
    return min(max(elapsed_s / 2, SHORTEST_PAUSE_S), LONGEST_PAUSE_S)
