"""A transformers model, behind the interface of a miner's."""

from typing import Any

import torch


class Pretrained(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor) -> Any:
        return self.model(ids, use_cache=False)

    def prism_packed(self, ids: torch.Tensor, positions: torch.Tensor, mask: torch.Tensor) -> Any:
        added = torch.where(mask, 0.0, torch.finfo(torch.float32).min)[:, None]
        return self.model(ids, position_ids=positions, attention_mask=added, use_cache=False)

    def prism_prefill(self, ids: torch.Tensor) -> tuple[torch.Tensor, Any]:
        return self.prism_step(ids, None)

    def prism_step(self, ids: torch.Tensor, state: Any) -> tuple[torch.Tensor, Any]:
        output = self.model(ids, past_key_values=state, use_cache=True, logits_to_keep=1)
        return output.logits[:, -1], output.past_key_values
