"""Loads a model and answers the examiner's batches until the jail is ended."""

import traceback
from collections.abc import Callable
from pathlib import Path

import torch

from harness.runner import tokenizer
from harness.runner.devices import device, gpu_type
from harness.runner.entry import build_model, open_entry
from harness.runner.forward import Model, scored_logits
from harness.runner.link import Header, Link
from harness.runner.weights import load_weights


def logprobs(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """logits (positions, vocabulary), targets (positions,)."""
    return logits.float().log_softmax(-1).gather(-1, targets[:, None])[:, 0]


def argmax(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    best = logits.float().max(-1)
    return torch.where(best.values.isfinite(), best.indices.float(), torch.nan)


REDUCTIONS: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "logprobs": logprobs,
    "argmax": argmax,
    "logits": lambda logits, targets: logits.float().flatten(),
}


def serve_checkpoint(link: Link, job: Header) -> None:
    entry, ctx = open_entry(link, job)
    folder, index = Path(link.paths["checkpoint"]), job["index"]
    data = (folder / index["tokenizer_file"]["name"]).read_bytes()
    ctx["tokenizer"] = tokenizer.MinerTokenizer(data, index["tokenizer"]["eos_token_id"])
    ctx["vocab_size"] = index["tokenizer"]["vocab_size"]
    model = build_model(entry, ctx)
    load_weights(model, folder, index)
    _serve(link, model.to(device()).eval(), max_context=None)


def serve_pretrained(link: Link, job: Header) -> None:
    from transformers import AutoModelForCausalLM

    folder = Path(link.paths["tree"])
    data, eos_token_id = tokenizer.export(tokenizer.load_folder(folder))
    link.tell("tokenizer", data, source="tree", eos_token_id=eos_token_id)
    model = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
    )
    model.config.use_cache = False
    max_context = getattr(model.config, "max_position_embeddings", None)
    _serve(link, model.to(device()).eval(), max_context=max_context)


def _serve(link: Link, model: Model, *, max_context: int | None) -> None:
    request, payload = link.ask("loaded", gpu_type=gpu_type(), max_context=max_context)
    while True:
        try:
            numbers = _answer(model, request, payload)
        except Exception:  # noqa: BLE001  (whatever the model raises, the batch is unanswered)
            traceback.print_exc()
            request, payload = link.ask("unanswered")
        else:
            request, payload = link.ask("answered", numbers)


@torch.no_grad()
def _answer(model: Model, request: Header, payload: bytearray) -> bytes:
    bounds = request["bounds"]
    ids = torch.frombuffer(payload, dtype=torch.int32).view(len(bounds), -1).to(device()).long()
    reduce = REDUCTIONS[request["kind"]]
    rows = [
        reduce(logits, row[start:end])
        for logits, row, (start, end) in zip(
            scored_logits(model, ids, bounds), ids, bounds, strict=True
        )
    ]
    return torch.cat(rows).cpu().numpy().astype("<f4").tobytes()
