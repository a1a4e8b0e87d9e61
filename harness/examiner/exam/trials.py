"""Answers requests for the learning curve, the learning-rate sweep and playground completions."""

import itertools
import random
from typing import Literal

import numpy as np

from harness.examiner.exam.answers import answer_losses
from harness.examiner.exam.candidate import FINAL_WEIGHTS, Candidate, Claimed, Numbers
from harness.protocol import exam
from harness.protocol.layout import RunFolder
from harness.protocol.report import RunFailed, Snapshots
from harness.protocol.trials import MAX_COUNT, Sweep, SweepAnswer, SweepRun


def answer_curve(
    candidate: Candidate, request: exam.Curve, folder: RunFolder, rng: random.Random
) -> tuple[exam.CurveAnswer, list[Claimed]]:
    """Score the texts at each snapshot. Also return each snapshot's claim on a text of its own."""
    if not folder.snapshot_list.exists():
        return exam.CurveAnswer(points=[]), []
    snapshots = Snapshots.read(folder.snapshot_list)
    stages = [(folder.snapshot(n).name, budget) for n, budget in enumerate(snapshots.taken)]
    stages.append((FINAL_WEIGHTS, snapshots.final))
    texts = [exam.Loss(id=str(number), text=text) for number, text in enumerate(request.texts)]
    drawn = dict(zip(rng.sample(stages, len(stages)), rng.sample(texts, len(texts)), strict=False))

    points, claims = [], []
    for stage in stages:
        weights, budget = stage
        usable = not candidate.out_of_time and candidate.use_weights(weights)
        answered = answer_losses(candidate, texts, None) if usable else {}
        points.append(
            exam.CurvePoint(budget=budget, losses=[answered.get(text.id) for text in texts])
        )
        chosen = candidate.tokenizer.encode(drawn[stage].text) if stage in drawn else None
        claims += [claim for claim in candidate.take_claims() if list(claim.span.ids) == chosen][:1]
    candidate.use_weights(FINAL_WEIGHTS)
    return exam.CurveAnswer(points=points), claims


def answer_sweep(candidate: Candidate, request: Sweep) -> SweepAnswer:
    """Train a small build at each width and learning rate, all on the same batches and seed."""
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


def complete(candidate: Candidate, request: exam.Complete) -> exam.CompleteAnswer | None:
    """Sample a continuation from the jail's logits, or return None if the model fails."""
    tokenizer, rng = candidate.tokenizer, np.random.default_rng()
    prompt = tokenizer.encode(request.prompt)
    ids, chosen = list(prompt), []
    reason: Literal["length", "eos", "time"] = "length"

    def token(id: int, logprobs: Numbers) -> exam.Token:
        return exam.Token(token=tokenizer.decode([id]), token_id=id, logprob=float(logprobs[id]))

    for _ in range(request.max_tokens):
        if candidate.out_of_time:
            reason = "time"
            break
        found = candidate.distribution(ids) if ids else None
        logprobs = np.empty(0) if found is None else found[: tokenizer.report.vocab_size]
        ranked = np.argsort(-logprobs, kind="stable")[: np.isfinite(logprobs).sum()]
        if not len(ranked):
            return None
        # The best of scores with Gumbel noise is a draw from their softmax.
        noise = request.temperature * rng.gumbel(size=len(ranked))
        id = int(ranked[np.argmax(logprobs[ranked] + noise)])
        if id == tokenizer.report.eos_token_id:
            reason = "eos"
            break
        top = [token(int(each), logprobs) for each in ranked[: request.top_logprobs]]
        chosen.append(exam.ChosenToken(**token(id, logprobs).model_dump(), top=top))
        ids.append(id)
    text = tokenizer.decode(ids)[len(tokenizer.decode(prompt)) :]
    return exam.CompleteAnswer(
        text=text, tokens=chosen, prompt_tokens=len(prompt), finish_reason=reason
    )
