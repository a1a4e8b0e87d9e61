"""Prints results to standard output, and progress and errors to standard error."""

import contextlib
import json
import math
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from prism_core.errors import PrismError

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
PLAIN_PROGRESS_PERIOD_S = 5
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
def progress() -> Iterator[Callable[[str], None]]:
    """Yields a function that shows progress: as a spinner on a terminal, or else as plain lines."""
    if errors.is_terminal:
        with errors.status("") as status:
            yield lambda text: status.update(Text(printable(text)))
        return
    last_activity, last_time = "", 0.0

    def show(text: str) -> None:
        """Prints a line for each new activity, and every few seconds while one lasts."""
        nonlocal last_activity, last_time
        activity = re.sub(r"[\d.]+", "", text)
        if activity != last_activity or time.monotonic() - last_time > PLAIN_PROGRESS_PERIOD_S:
            last_activity, last_time = activity, time.monotonic()
            errors.print(printable(text), soft_wrap=True)

    yield show
