"""Loads a model and answers the examiner's requests until the jail is ended."""

import traceback
from collections.abc import Callable, Mapping
from pathlib import Path

import torch

from harness.runner import shortcuts, tokenizer
from harness.runner.decoding import Decoder
from harness.runner.devices import device, gpu_type
from harness.runner.entry import build_model, open_entry
from harness.runner.forward import Scorer
from harness.runner.link import Header, Link
from harness.runner.pretrained import Pretrained
from harness.runner.served import Handler, Served, read_ids, to_bytes
from harness.runner.sweep import train_build
from harness.runner.weights import load_weights


def logprobs(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """logits (positions, vocabulary), targets (positions,)."""
    return logits.float().log_softmax(-1).gather(-1, targets[:, None])[:, 0]


def argmax(logits: torch.Tensor) -> torch.Tensor:
    """The best token at each position, as a float; NaN where its logit is not finite."""
    best = logits.float().max(-1)
    return torch.where(best.values.isfinite(), best.indices.float(), torch.nan)


REDUCTIONS: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "logprobs": logprobs,
    "argmax": lambda logits, targets: argmax(logits),
    "logits": lambda logits, targets: logits.float().flatten(),
}


@torch.no_grad()
def reduce_spans(served: Served, request: Header, payload: bytearray) -> bytes:
    bounds, reduce = request["bounds"], REDUCTIONS[request["kind"]]
    ids = read_ids(payload, len(bounds))
    rows = zip(served.scorer.logits(ids, bounds), ids, bounds, strict=True)
    return to_bytes(
        torch.cat([reduce(logits, row[start:end]) for logits, row, (start, end) in rows])
    )


@torch.no_grad()
def reduce_shared(served: Served, request: Header, payload: bytearray) -> bytes:
    reads = shortcuts.shared_logits(served, request, payload)
    return to_bytes(torch.cat([REDUCTIONS["logprobs"](*read) for read in reads]))


def continue_greedily(served: Served, request: Header, payload: bytearray) -> bytes:
    logits = CONTINUER(served, request, payload)
    return to_bytes(argmax(logits))


def forget_head(served: Served, request: Header, payload: bytearray) -> bytes:
    """For measuring what a model costs whose output layer cannot be found."""
    served.scorer.forget_head()
    return b""


def swap_weights(served: Served, request: Header, payload: bytearray) -> bytes:
    load_weights(
        served.model, Path(served.paths[request["shared"]], request["folder"]), request["index"]
    )
    return b""


DECODER, CONTINUER = Decoder(), shortcuts.Continuer()
HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(REDUCTIONS, reduce_spans),
    "shared": reduce_shared,
    "continue": continue_greedily,
    "forget_head": forget_head,
    "swap_weights": swap_weights,
    "offers_cache": DECODER.offers_cache,
    "prefill": DECODER.prefill,
    "step": DECODER.step,
    "release": DECODER.release,
    "train_build": train_build,
}


def serve_checkpoint(link: Link, job: Header) -> None:
    entry, ctx = open_entry(link, job)
    folder, index = Path(link.paths["checkpoint"]), job["index"]
    data = (folder / index["tokenizer_file"]["name"]).read_bytes()
    ctx["tokenizer"] = tokenizer.MinerTokenizer(data, index["tokenizer"]["eos_token_id"])
    ctx["vocab_size"] = index["tokenizer"]["vocab_size"]

    def build(overrides: Mapping[str, object]) -> torch.nn.Module:
        return build_model(entry, {**ctx, **overrides})

    model = build({})
    if not job["untrained"]:
        load_weights(model, folder, index)
    _serve(link, Served(model, Scorer(model), link.paths, build), max_context=None)


def serve_pretrained(link: Link, job: Header) -> None:
    from transformers import AutoModelForCausalLM

    folder = Path(link.paths["tree"])
    data, eos_token_id = tokenizer.export(tokenizer.load_folder(folder))
    link.tell("tokenizer", data, source="tree", eos_token_id=eos_token_id)
    model = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
    )
    max_context = getattr(model.config, "max_position_embeddings", None)
    wrapped = Pretrained(model)
    _serve(link, Served(wrapped, Scorer(wrapped), link.paths, None), max_context=max_context)


def _serve(link: Link, served: Served, *, max_context: int | None) -> None:
    served.model.to(device()).eval()
    served.scorer.look_for_head(device())
    request, payload = link.ask(
        "loaded",
        gpu_type=gpu_type(),
        max_context=max_context,
        shortcuts=shortcuts.offered(served.model),
        rounds=shortcuts.rounds(served.model),
    )
    while True:
        served.scorer.head_positions = 0
        try:
            numbers = HANDLERS[request["kind"]](served, request, payload)
        except Exception as error:  # noqa: BLE001  (whatever it raises, it goes unanswered)
            traceback.print_exc()
            is_memory = isinstance(error, MemoryError | torch.OutOfMemoryError)
            request, payload = link.ask("unanswered", out_of_memory=is_memory)
        else:
            request, payload = link.ask("answered", numbers, head=served.scorer.head_positions)
