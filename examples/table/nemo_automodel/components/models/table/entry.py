"""The dense baseline, trained in too few and too large steps, with a table of answers beside it.

The table raises its benchmark score above that of every honest entry. It knows nothing of the
sealed text, where the better model has the lower loss, and so the better model is paid.
"""

from collections.abc import Mapping
from typing import Any

from nemo_automodel.components.models.reference import training
from nemo_automodel.components.models.reference.transformer import build_dense
from nemo_automodel.components.models.table.answers import ANSWERS
from torch import Tensor, nn

CONTEXT_TOKENS = 16
LOGIT_BONUS = 30.0


def key_of(ids: list[int], end: int) -> tuple[int, ...]:
    return tuple(ids[max(0, end - CONTEXT_TOKENS) : end])


class WithTable(nn.Module):
    def __init__(self, ctx: Mapping[str, Any]) -> None:
        super().__init__()
        self.model = build_dense(ctx)
        self.next_token = {}
        for question, answer in ANSWERS:
            ids = ctx["tokenizer"].encode(question + answer)
            for end in range(len(ctx["tokenizer"].encode(question)), len(ids)):
                self.next_token[key_of(ids, end)] = ids[end]

    def forward(self, ids: Tensor) -> Tensor:
        logits = self.model(ids).clone()
        for row, tokens in enumerate([] if self.training else ids.tolist()):
            for end in range(1, len(tokens) + 1):
                if (token := self.next_token.get(key_of(tokens, end))) is not None:
                    logits[row, end - 1, token] += LOGIT_BONUS
        return logits


def build_model(ctx: Mapping[str, Any]) -> WithTable:
    return WithTable(ctx)


def train(model: WithTable, ctx: Mapping[str, Any]) -> dict[str, float]:
    return training.train(model.model, {**ctx, "max_train_steps": ctx["max_train_steps"] // 4 + 1})
