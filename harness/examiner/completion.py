"""Continues a prompt for the playground. The jail gives logits; the choosing is done out here."""

from typing import Literal

import numpy as np

from harness.examiner.candidate import Candidate
from harness.examiner.spans import Numbers
from harness.protocol.exam import ChosenToken, Complete, CompleteAnswer, Token


def complete(candidate: Candidate, request: Complete) -> CompleteAnswer | None:
    """None if the model fails on the prompt."""
    tokenizer, rng = candidate.tokenizer, np.random.default_rng()
    prompt = tokenizer.encode(request.prompt)
    ids, chosen = list(prompt), []
    reason: Literal["length", "eos", "time"] = "length"

    def token(id: int, logprobs: Numbers) -> Token:
        return Token(token=tokenizer.decode([id]), token_id=id, logprob=float(logprobs[id]))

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
        chosen.append(ChosenToken(**token(id, logprobs).model_dump(), top=top))
        ids.append(id)
    text = tokenizer.decode(ids)[len(tokenizer.decode(prompt)) :]
    return CompleteAnswer(text=text, tokens=chosen, prompt_tokens=len(prompt), finish_reason=reason)
