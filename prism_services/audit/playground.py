"""Lets the operator have a parked checkpoint continue a prompt, in a jail on the audit compute.

`POST /v1/admin/playground/complete` takes a `Prompt`, whose `model` is a submission id, or `top`
for the first in the order of pay. The answer has `model`, `text`, `tokens`, `logprobs` and
`diagnostics`, and is added to `artifacts/<id>/playground.jsonl`. Each call sends and loads the
checkpoint anew, and is refused with 503 `inference_unavailable` while the compute is busy.
"""

import json
import time
from collections import deque
from typing import Annotated

from pydantic import Field

from harness.protocol.exam import Complete, CompleteAnswer, Exam
from prism_core.errors import PrismError, Refusal
from prism_core.lifecycle import Status
from prism_core.record import Record
from prism_core.submission import Json, Submission
from prism_resources.checkpoints import CheckpointPruned
from prism_resources.clock import now_ms
from prism_resources.compute import Compute
from prism_resources.deployment import Deployment
from prism_resources.home import Home
from prism_resources.runs import Run
from prism_resources.settings import Settings
from prism_resources.store import Transaction
from prism_services.audit.jobs import leased_pod
from prism_services.runs.checkpoints import staged_checkpoint

JOURNAL_SHOWN = 100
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


def complete(deployment: Deployment, audit_compute: Compute, asked: Prompt) -> Json:
    """Waits for the model's continuation, and adds it to the journal. Raises Refusal."""
    with deployment.store.read() as tx:
        row = _model(deployment.settings, tx, asked.model)
        run = tx.runs.latest(row.id)
    started = time.monotonic()
    try:
        if run is None or run.checkpoint_sha256 is None:
            raise PrismError(f"submission {row.id} has no checkpoint")
        answer = _generate(deployment, audit_compute, row.id, asked)
    except CheckpointPruned:
        raise
    except (PrismError, OSError) as error:
        raise Refusal("inference_unavailable", str(error), status=503) from None
    reply = {
        "model": {
            "kind": "top" if asked.model == "top" else "submission",
            "submission_id": row.id,
            "arch_id": row.arch_id,
            "bpb": row.bpb,
            "repo_path": run.subject.entry,
        },
        "text": answer.text,
        "tokens": [token.token_id for token in answer.tokens],
        "logprobs": [token.model_dump() for token in answer.tokens if asked.return_logprobs],
        "diagnostics": {
            **answer.model_dump(include={"prompt_tokens", "finish_reason"}),
            "backend": audit_compute.name,
            "checkpoint_sha256": run.checkpoint_sha256,
            "wall_s": round(time.monotonic() - started, 3),
        },
    }
    entry = {"at_ms": now_ms(), **asked.model_dump(exclude={"model"}), **reply}
    del entry["logprobs"]  # a hundred entries are read at once
    path = deployment.home.run_files(run).playground_journal
    with deployment.home.lock("playground"), path.open("a") as file:
        file.write(json.dumps(entry) + "\n")
    return reply


def journal(home: Home, run: Run) -> list[Json]:
    """Returns the last completions of this run's submission, oldest first."""
    path = home.run_files(run).playground_journal
    if not path.exists():
        return []
    with home.lock("playground"), path.open() as file:
        return [json.loads(line) for line in deque(file, JOURNAL_SHOWN)]


def _model(settings: Settings, tx: Transaction, name: str) -> Submission:
    if name != "top":
        if (row := tx.submissions.find(name)) is None:
            message = f"no submission has the id {name[:64]!r}"
            raise Refusal("unknown_submission", message, status=404)
        return row
    rows = tx.submissions.newest(statuses=[Status.TERMINATED])
    paid = settings.pay_rules.payable_in_order(rows)
    if not paid:
        raise Refusal("no_top_model", "no submission has a score that can be paid", status=404)
    return paid[0]


def _generate(
    deployment: Deployment, audit_compute: Compute, submission_id: str, asked: Prompt
) -> CompleteAnswer:
    request = Complete(id="prompt", **asked.model_dump(exclude={"model", "return_logprobs"}))
    with (
        staged_checkpoint(deployment, submission_id) as (inputs, _),
        leased_pod(deployment, audit_compute, submission_id, inputs) as pod,
    ):
        responses = pod.run_exam(Exam(requests=[request], budgets_s=[DECODING_S]))
    if not isinstance(answer := responses.answers.get(request.id), CompleteAnswer):
        raise PrismError("the model gave no finite answer to this prompt")
    return answer
