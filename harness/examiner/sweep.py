"""Has the jail train small builds of the architecture, at each width and learning rate."""

import itertools

import numpy as np

from harness.examiner.candidate import Candidate
from harness.protocol.report import RunFailed
from harness.protocol.trials import MAX_COUNT, Sweep, SweepAnswer, SweepRun


def answer_sweep(candidate: Candidate, request: Sweep) -> SweepAnswer:
    """Every run has the same batches, and every build the same seed."""
    tokens = [token for text in request.texts for token in candidate.tokenizer.encode(text)]
    if not tokens:
        return SweepAnswer(runs=[], stopped="the texts gave no tokens")
    shape = (request.steps, request.rows, request.length + 1)
    batches = np.resize(np.array(tokens, dtype=np.int32), shape).tobytes()
    grid = list(itertools.product(request.widths, request.learning_rates))
    runs: list[SweepRun] = []
    for width, learning_rate in grid:
        if candidate.out_of_time:
            return SweepAnswer(runs=runs, stopped="time ran out")
        try:
            run = _train(candidate, request, batches, width, learning_rate)
        except RunFailed as error:
            return SweepAnswer(runs=runs, stopped=f"the jail failed: {error.failure.reason}")
        if run is None:
            return SweepAnswer(runs=runs, stopped=f"width {width:g} could not be built or trained")
        runs.append(run)
        candidate.on_progress(len(runs), len(grid))
    return SweepAnswer(runs=runs)


def _train(
    candidate: Candidate, request: Sweep, batches: bytes, width: float, learning_rate: float
) -> SweepRun | None:
    fields = {
        "overrides": {**request.geometry, "prism_width_multiplier": width},
        "learning_rate": learning_rate,
        "steps": request.steps,
        "rows": request.rows,
    }
    reply = candidate.call("train_build", fields, batches)
    if reply is None:
        candidate.give_up()
    if reply is None or len(reply) != 8 * (1 + request.steps):
        return None
    n_params, *losses = np.frombuffer(reply, dtype="<f8").tolist()
    if not 1 <= n_params <= MAX_COUNT:
        return None
    loss = min(losses) if all(0 < each < np.inf for each in losses) else None
    return SweepRun(width=width, learning_rate=learning_rate, n_params=int(n_params), loss=loss)
