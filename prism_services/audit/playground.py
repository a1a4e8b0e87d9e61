"""The operator's playground: a parked checkpoint continues a prompt, jailed, on audit compute."""

import json
import time
from collections import deque
from pathlib import Path
from typing import Annotated

from pydantic import Field

from harness.protocol.exam import Complete, CompleteAnswer, Exam
from harness.protocol.order import Order, Submitted
from prism_core.eligibility import is_payable
from prism_core.errors import PrismError, Refusal
from prism_core.lifecycle import Status
from prism_core.outcome import value_of
from prism_core.record import Record
from prism_core.submission import Json, Run, Submission
from prism_resources.clock import now_ms
from prism_resources.platform import Platform
from prism_resources.store import Transaction
from prism_services.audit.queue import leased_pod
from prism_services.runs.checkpoints import staged_checkpoint
from prism_services.runs.results import run_files

JOURNAL, JOURNAL_SHOWN = "playground.jsonl", 100
MAX_PROMPT_CHARS = 32_768
DECODING_S = 300
"""What has been decoded by then is returned."""


class Prompt(Record):
    prompt: Annotated[str, Field(min_length=1, max_length=MAX_PROMPT_CHARS)]
    model: str = "top"
    max_tokens: Annotated[int, Field(ge=1, le=512)] = 64
    temperature: Annotated[float, Field(ge=0, le=100)] = 0
    return_logprobs: bool = True
    top_logprobs: Annotated[int, Field(ge=0, le=20)] = 5


def complete(platform: Platform, asked: Prompt) -> Json:
    """It waits for the model. Raises Refusal."""
    with platform.store.read() as tx:
        row = _model(platform, tx, asked.model)
        run = tx.runs.latest(row.id)
    if run is None or run.checkpoint_sha256 is None:
        raise _unavailable(f"submission {row.id} has no checkpoint")
    started = time.monotonic()
    try:
        answer = _generate(platform, row.id, asked)
    except (PrismError, OSError) as error:
        raise _unavailable(str(error)) from None
    subject = Order.model_validate_json(run.order).subject
    assert isinstance(subject, Submitted)
    reply = {
        "model": {
            "kind": "top" if asked.model == "top" else "submission",
            "submission_id": row.id,
            "arch_id": row.arch_id,
            "bpb": row.bpb,
            "repo_path": subject.entry,
        },
        "text": answer.text,
        "tokens": [token.token_id for token in answer.tokens],
        "logprobs": [token.model_dump() for token in answer.tokens if asked.return_logprobs],
        "diagnostics": {
            **answer.model_dump(include={"prompt_tokens", "finish_reason"}),
            "backend": platform.audit_compute.name,
            "checkpoint_sha256": run.checkpoint_sha256,
            "wall_s": round(time.monotonic() - started, 3),
        },
    }
    entry = {"at_ms": now_ms(), **asked.model_dump(exclude={"model"}), **reply}
    del entry["logprobs"]  # a hundred entries are read at once
    with platform.lock("playground"), _journal(platform, run).open("a") as file:
        file.write(json.dumps(entry) + "\n")
    return reply


def journal(platform: Platform, run: Run) -> list[Json]:
    """The last completions of this run's submission, oldest first."""
    path = _journal(platform, run)
    if not path.exists():
        return []
    with platform.lock("playground"), path.open() as file:
        return [json.loads(line) for line in deque(file, JOURNAL_SHOWN)]


def _journal(platform: Platform, run: Run) -> Path:
    return run_files(platform, run).checkpoint.with_name(JOURNAL)


def _model(platform: Platform, tx: Transaction, name: str) -> Submission:
    if name != "top":
        if (row := tx.submissions.find(name)) is None:
            raise Refusal(
                "unknown_submission", f"no submission has the id {name[:64]!r}", status=404
            )
        return row
    rows = tx.submissions.newest(statuses=[Status.TERMINATED])
    paid = [row for row in rows if value_of(row.outcome) and is_payable(platform, row)]
    if not paid:
        raise Refusal("no_top_model", "no submission has a score that can be paid", status=404)
    return min(paid, key=lambda row: (-(value_of(row.outcome) or 0), row.miner_hotkey, row.id))


def _generate(platform: Platform, submission_id: str, asked: Prompt) -> CompleteAnswer:
    request = Complete(id="prompt", **asked.model_dump(exclude={"model", "return_logprobs"}))
    with (
        staged_checkpoint(platform, submission_id) as (inputs, _),
        leased_pod(platform, inputs) as pod,
    ):
        answer = pod.sit(Exam(requests=[request], budgets_s=[DECODING_S])).answers.get(request.id)
    if not isinstance(answer, CompleteAnswer):
        raise PrismError("the model gave no finite answer to this prompt")
    return answer


def _unavailable(message: str) -> Refusal:
    return Refusal("inference_unavailable", message, status=503)
