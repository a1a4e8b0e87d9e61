"""`prism miner status`, which says where a submission stands, and `watch`, which follows it."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer
from pydantic import BaseModel
from rich.console import Console

from prism_cli.miner.local import print_labels
from prism_cli.options import LOCAL_API, Api, Id
from prism_cli.output import JsonFlag, errors, print_json, progress, results, say
from prism_core.errors import PrismError
from prism_core.submission import Json
from prism_core.wording import describe_wait

if TYPE_CHECKING:
    from prism_cli.miner.client import Client

app = typer.Typer()
POLL_S = 2.0
FINAL = ("terminated", "rejected", "failed")
HEARTBEAT = "heartbeat| "
"""Log lines with this prefix are hidden, because they repeat `waiting_for`."""


class Outcome(BaseModel):
    value: int | None = None


class Row(BaseModel):
    status: str
    waiting_for: str | None = None
    queue_position: int | None = None
    error_detail: str | None = None
    advice: str | None = None
    score: Outcome | None = None
    labels: Json | None = None
    metrics: Json | None = None


class Detail(BaseModel):
    submission: Row


class Line(BaseModel):
    line: str


class Logs(BaseModel):
    logs: list[Line]
    next_since: int


@app.command()
def watch(
    submission_id: Id,
    api: Api = LOCAL_API,
    patience: Annotated[
        float, typer.Option(min=0, help="Seconds to wait for an unreachable API.")
    ] = 900,
    json: JsonFlag = False,
) -> None:
    """Follow a submission's stage, log and loss, and end with its score."""
    from prism_cli.miner.client import Client

    # On a terminal, lines stay clear of the progress bar only if its console prints them.
    to = errors if json or (results.is_terminal and errors.is_terminal) else results
    with Client(api) as client, progress() as show:
        show(f"following submission {submission_id[:12]}")
        row = follow(client, submission_id, timeout_s=patience, to=to, show=show)
    _report(row, submission_id, json=json)


@app.command()
def status(submission_id: Id, api: Api = LOCAL_API, json: JsonFlag = False) -> None:
    """Show a submission's stage or, if it has ended, its score and what you can do next."""
    from prism_cli.miner.client import Client

    with Client(api) as client:
        row = client.read(f"/v1/submissions/{submission_id}", Detail).submission
    if not json:
        say(f"Status: {_state(row)}")
    _report(row, submission_id, json=json)


def _report(row: Row, submission_id: str, *, json: bool) -> None:
    """Prints a submission's result. Raises PrismError if it failed or was rejected."""
    score = row.score.value if row.score else None
    reasons = [row.error_detail] if row.error_detail else []
    if json:
        result = {"status": row.status, "score": score, "reasons": reasons, "labels": row.labels}
        print_json({**result, "advice": row.advice})
    else:
        if row.labels:
            print_labels(row.labels)
        if isinstance(bits := (row.metrics or {}).get("bits_per_byte"), float):
            say(f"Held-out loss: {bits:.4f} bits a byte")
        for reason in reasons:
            say(f"Reason: {reason}")
        if row.status not in FINAL:
            say("No score yet: it has not ended.")
        else:
            say("No score." if score is None else f"Score: {score:,} of 1,000,000")
        if row.advice and not score:
            say(row.advice)
    if row.status == "failed":
        raise PrismError(f"it failed; `prism miner retry {submission_id}` queues it again")
    if row.status == "rejected" or reasons:
        raise PrismError("it was rejected")


def follow(
    client: "Client",
    submission_id: str,
    *,
    timeout_s: float,
    to: Console,
    show: Callable[[str], None],
) -> Row:
    """Prints a submission's log and changes of stage, and returns its row once that is final.

    What it is doing within a stage, such as the training step, goes to `show`.
    """
    from prism_cli.miner.client import Unavailable

    path, since, shown = f"/v1/submissions/{submission_id}", 0, ""
    away_since: float | None = None
    while True:
        try:
            row = client.read(path, Detail).submission  # first, so the last lines are not missed
            logs = client.read(f"{path}/logs?since={since}", Logs)
        except Unavailable as error:
            away_since, is_news = away_since or time.monotonic(), away_since is None
            if time.monotonic() - away_since >= timeout_s:
                raise
            show("waiting for the API to answer")
            if is_news:
                say(f"{error}. Trying again for {timeout_s:g} s.", errors)
        else:
            away_since, since = None, logs.next_since
            for each in logs.logs:
                if not each.line.startswith(HEARTBEAT):
                    say(f"  | {each.line}", to)
            if (stage := _stage(row)) != shown:
                shown = stage
                say(f"{time.strftime('%H:%M:%S')} {_state(row)}", to)
            show(describe_wait(row.waiting_for) if row.waiting_for else stage)
            if row.status in FINAL:
                return row
        time.sleep(POLL_S)


def _stage(row: Row) -> str:
    place = "" if row.queue_position is None else f", number {row.queue_position} in the queue"
    return row.status + place


def _state(row: Row) -> str:
    return _stage(row) + (f". {describe_wait(row.waiting_for)}" if row.waiting_for else "")
