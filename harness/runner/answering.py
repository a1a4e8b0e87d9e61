"""Loads a model and answers the examiner's requests until the jail is ended."""

import functools
import struct
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from harness.protocol.precision import Precision
from harness.runner import flops, precision, shortcuts, tokenizer
from harness.runner.entry import build_model, device, gpu_type, open_entry
from harness.runner.forward import Scorer
from harness.runner.link import Header, Link
from harness.runner.served import Handler, Pretrained, Served, read_ids, to_bytes
from harness.runner.weights import load_weights
from harness.runner.workloads import Decoder, train_build


def logprobs(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Return each target's log-probability, from logits shaped (positions, vocabulary)."""
    return logits.float().log_softmax(-1).gather(-1, targets[:, None])[:, 0]


def argmax(logits: torch.Tensor) -> torch.Tensor:
    """Return the best token at each position as a float, or NaN where its logit is not finite."""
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


@torch.no_grad()
def reduce_branches(served: Served, request: Header, payload: bytearray) -> bytes:
    reads = shortcuts.branch_logits(served, request, payload)
    return to_bytes(torch.cat([REDUCTIONS["logprobs"](*read) for read in reads]))


class GreedyDecoder:
    """Decodes one prompt at a time through the model's cache, a token for each request."""

    def __init__(self) -> None:
        self._state: Any = None

    @torch.no_grad()
    def __call__(self, served: Served, request: Header, payload: bytearray) -> bytes:
        model: Any = served.model
        ids, state, self._state = read_ids(payload, 1), self._state, None
        found = model.prism_step(ids, state) if request["continues"] else model.prism_prefill(ids)
        logits, self._state = found
        served.scorer.head_positions += 1
        return to_bytes(argmax(torch.reshape(logits, (1, -1))))


def forget_head(served: Served, request: Header, payload: bytearray) -> bytes:
    """Turn off the output-layer shortcut, so that a benchmark can measure what it saves."""
    served.scorer.forget_head()
    return b""


def count_unread(served: Served, request: Header, payload: bytearray) -> bytes:
    return struct.pack("<Q", flops.unread_elements(served.model, device()))


def swap_weights(served: Served, request: Header, payload: bytearray) -> bytes:
    load_weights(
        served.model, Path(served.paths[request["shared"]], request["folder"]), request["index"]
    )
    return b""


DECODER = Decoder()
HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(REDUCTIONS, reduce_spans),
    "shared": reduce_shared,
    "branches": reduce_branches,
    "continue": GreedyDecoder(),
    "forget_head": forget_head,
    "unread_elements": count_unread,
    "swap_weights": swap_weights,
    "offers_cache": DECODER.offers_cache,
    "prefill": DECODER.prefill,
    "step": DECODER.step,
    "release": DECODER.release,
    "train_build": train_build,
}


def run_eagerly() -> None:
    """Have whatever is compiled from now on run as plain PyTorch.

    Nearly every batch of an exam has a shape of its own, so compiled code would spend the exam's
    time on compiling, and then raise at the limit on that. Setting the stance imports dynamo,
    which takes seconds, so it waits for the first call of `torch.compile`.
    """
    real = torch.compile
    set_stance = functools.cache(lambda: torch.compiler.set_stance("force_eager"))

    @functools.wraps(real)
    def compile(*arguments: Any, **options: Any) -> Any:
        set_stance()
        return real(*arguments, **options)

    torch.compile = compile


def serve_checkpoint(link: Link, job: Header) -> None:
    run_eagerly()
    entry, ctx = open_entry(link, job)
    folder, index = Path(link.paths["checkpoint"]), job["index"]
    data = (folder / index["tokenizer_file"]["name"]).read_bytes()
    ctx["tokenizer"] = tokenizer.MinerTokenizer(data, index["tokenizer"]["eos_token_id"])
    ctx["vocab_size"] = index["tokenizer"]["vocab_size"]

    model = build_model(entry, {**ctx})
    load_weights(model, folder, index)
    _serve(link, model, ctx["exam_precision"], build=lambda more: build_model(entry, ctx | more))


def serve_pretrained(link: Link, job: Header) -> None:
    from transformers import AutoModelForCausalLM

    folder = Path(link.paths["tree"])
    loaded = tokenizer.load_folder(folder)
    data, eos_token_id = tokenizer.export(loaded)
    ends = {"eos_token_id": eos_token_id, "bos_token_id": tokenizer.leading_bos(loaded)}
    link.tell("tokenizer", data, source="tree", **ends)
    model, loading = AutoModelForCausalLM.from_pretrained(
        folder,
        dtype=torch.float32,
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
    )
    if missing := sorted(loading["missing_keys"]):
        unused = sorted(loading["unexpected_keys"])
        raise ValueError(
            f"its files lack {len(missing)} of the model's weights, which would be random: "
            f"{', '.join(missing[:3])}. They hold {len(unused)} that it has no use for: "
            f"{', '.join(unused[:3]) or 'none'}"
        )
    max_context = getattr(model.config, "max_position_embeddings", None)
    _serve(link, Pretrained(model), "fp32", max_context=max_context)


def _serve(
    link: Link,
    model: torch.nn.Module,
    on_gpu: Precision,
    *,
    build: Callable[[dict[str, object]], torch.nn.Module] | None = None,
    max_context: int | None = None,
) -> None:
    arithmetic, rounds = precision.choose(model.to(device()).eval(), on_gpu)
    prepared = None if build is None else lambda more: arithmetic.prepare(build({**more}))
    served = Served(model, Scorer(model), link.paths, prepared)
    with arithmetic.active():
        served.scorer.look_for_head(device(), rounds=rounds)
        offered = shortcuts.offered(model, "bf16" if rounds else "fp32")
        loaded = {"gpu_type": gpu_type(), "max_context": max_context, "rounds": rounds}
        _answer(link, served, *link.ask("loaded", b"", **loaded, shortcuts=offered))


def _answer(link: Link, served: Served, request: Header, payload: bytearray) -> None:
    while True:
        served.scorer.head_positions = 0
        try:
            numbers = HANDLERS[request["kind"]](served, request, payload)
        except Exception as error:  # noqa: BLE001  (whatever it raises, it goes unanswered)
            print(told := traceback.format_exc().encode(errors="replace").decode(), end="")
            is_memory = isinstance(error, MemoryError | torch.OutOfMemoryError)
            request, payload = link.ask("unanswered", out_of_memory=is_memory, error=told[-3000:])
        else:
            request, payload = link.ask("answered", numbers, head=served.scorer.head_positions)
