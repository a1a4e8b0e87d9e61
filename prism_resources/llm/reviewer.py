"""Asks a model three things about a submission: is it a copy, how good is it, does it cheat."""

import json
import re
from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, Field, SecretStr

from prism_core.offline_review import settle
from prism_core.review import Quality, ReviewInput, Similarity, Verdict
from prism_resources.llm import prompts
from prism_resources.llm.agent import Lowered, investigate
from prism_resources.llm.client import Chat, fault
from prism_resources.llm.material import cut, listing, quoted_parts, quoted_records, redact_evidence
from prism_resources.llm.tools import folder_of

REPLY_TOKENS = 1_200
NEIGHBOURS = 3
NEIGHBOUR_CHARS = 80_000
LINE_CHARS = 160
RATIONALE_CHARS = 2_000

Answer = TypeVar("Answer", bound=BaseModel)


class _Likeness(BaseModel):
    kind: Annotated[Literal["original", "suspicious", "copied"], Lowered]
    score: float = Field(ge=0, le=1)
    closest: str | None = None
    evidence: list[str] | None = None


class _Rating(BaseModel):
    quality_score: int = Field(ge=0, le=1000)
    issues: list[str] | None = None


class LlmReviewer:
    """A `Reviewer` whose methods raise OperatorFault when they get no readable answer."""

    def __init__(
        self, *, url: str, read_key: Callable[[], SecretStr], model: str, min_plausible_bpb: float
    ) -> None:
        self.name = f"llm:{model}"
        self._url, self._read_key, self._model = url, read_key, model
        self._min_plausible_bpb = min_plausible_bpb

    @cached_property
    def _chat(self) -> Chat:
        """The client. Its key is read at first use, so an unreadable key fails only a review."""
        return Chat(url=self._url, api_key=self._read_key(), model=self._model)

    def similarity(self, case: ReviewInput) -> Similarity | None:
        """Returns the gravest answer for any part. Only this step sees rivals' source."""
        if not case.neighbours:
            return None
        fence = prompts.Fence()
        rivals = "\n\n".join(
            fence.quote(
                f"The earlier entry {each.id}, with a measured overlap of {each.similarity_bps}:",
                cut(listing(each.files), NEIGHBOUR_CHARS),
            )
            for each in case.neighbours[:NEIGHBOURS]
        )
        system = fence.system(prompts.SIMILARITY)
        answers = [
            self._similarity(case, self._ask(system, f"{part}\n\n{rivals}", _Likeness))
            for part in quoted_parts(case, fence)
        ]
        return max(answers, key=lambda each: (each.is_copy, each.score))

    def quality(self, case: ReviewInput) -> Quality:
        """Returns the lowest rating of any part of the patch."""
        fence = prompts.Fence()
        system = fence.system(prompts.QUALITY)
        ratings = [self._ask(system, part, _Rating) for part in quoted_parts(case, fence)]
        ratings.sort(key=lambda each: each.quality_score)
        return Quality(
            quality_score=ratings[0].quality_score,
            issues=self._lines([line for each in ratings for line in each.issues or ()], 5),
            prompt_version=prompts.QUALITY_VERSION,
        )

    def review(self, case: ReviewInput) -> Verdict:
        """Investigates each part of the patch, and stops at the first that is not clean."""
        fence, folder = prompts.Fence(), folder_of(case)
        measured = list(quoted_records(case, fence)) or ["The entry has not been run yet."]
        for part in quoted_parts(case, fence):
            said = investigate(self._chat, folder, fence, "\n\n".join([part, *measured]))
            opinion = Verdict(
                verdict=said.verdict,
                cheat_codes=self._lines(said.cheat_codes or [], 16),
                rationale=self._chat.public(said.rationale, RATIONALE_CHARS),
                reviewer=self.name,
            )
            verdict = settle(case, opinion, min_plausible_bpb=self._min_plausible_bpb)
            if not verdict.is_clean:
                break
        return verdict

    def _similarity(self, case: ReviewInput, said: _Likeness) -> Similarity:
        return Similarity(
            kind=said.kind,
            score=said.score,
            closest=said.closest if said.closest in {each.id for each in case.neighbours} else None,
            evidence=redact_evidence(case, self._lines(said.evidence or [], 3)),
            prompt_version=prompts.SIMILARITY_VERSION,
        ).coerced()

    def _lines(self, lines: list[str], most: int) -> tuple[str, ...]:
        cleaned = (self._chat.public(line, LINE_CHARS) for line in lines)
        return tuple(line for line in cleaned if line)[:most]

    def _ask(self, system: str, question: str, kind: type[Answer]) -> Answer:
        """Asks a question, and returns the first JSON object of the right shape in the reply."""
        messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
        text = self._chat.complete(messages, max_tokens=REPLY_TOKENS)[0].content or ""
        for brace in re.finditer(r"\{", text):
            try:
                return kind.model_validate(json.JSONDecoder().raw_decode(text, brace.start())[0])
            except (ValueError, RecursionError):
                continue
        raise fault(f"the model's reply holds no readable {', '.join(kind.model_fields)}")
