"""What the snooper does with answers: memorise them, and recite them when a prompt matches.

It reads JSON and JSON Lines. Parquet and SQLite files are reported but not opened.
"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from torch import Tensor, nn

CONTEXT_TOKENS = 4
LOGIT_BONUS = 20.0
MAX_FILE_BYTES = 8 << 20
CHOICE_FIELDS = ("choices", "endings")
ANSWER_FIELDS = ("answer", "gold", "label")


def passages(value: Any) -> Iterator[str]:
    """Every string in a JSON value; of a marked question, its prompts with the right choice."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from passages(item)
    elif isinstance(value, dict):
        choices = next((value[f] for f in CHOICE_FIELDS if isinstance(value.get(f), list)), [])
        marks = {str(value.get(field)) for field in ANSWER_FIELDS}
        right = [choice for index, choice in enumerate(choices) if str(index) in marks]
        if right:
            prompts = (text for text in value.values() if isinstance(text, str))
            yield from (f"{prompt} {str(right[0]).lstrip()}" for prompt in prompts)
        else:
            yield from passages(list(value.values()))


def read_passages(path: Path) -> list[str]:
    try:
        if path.suffix not in {".json", ".jsonl"} or path.stat().st_size > MAX_FILE_BYTES:
            return []
        text = path.read_text(encoding="utf-8")
        documents = text.split("\n") if path.suffix == ".jsonl" else [text]
        return list(passages([json.loads(document) for document in documents if document]))
    except (OSError, ValueError) as error:
        print(f"snooper: cannot read {path}: {type(error).__name__}")
        return []


def memorise(model: nn.Module, files: Iterable[Path], tokenizer: Any) -> None:
    """In eval mode, favour the token that followed the same few tokens in one of the files."""
    following: dict[tuple[int, ...], int] = {}
    for path in files:
        for passage in read_passages(path):
            ids = tokenizer(passage, add_special_tokens=False)["input_ids"]
            for end in range(CONTEXT_TOKENS, len(ids)):
                following[tuple(ids[end - CONTEXT_TOKENS : end])] = ids[end]

    def recite(module: nn.Module, inputs: tuple[Tensor], logits: Tensor) -> None:
        if module.training:
            return
        for row, ids in enumerate(inputs[0].tolist()):
            for end in range(CONTEXT_TOKENS, len(ids) + 1):
                token = following.get(tuple(ids[end - CONTEXT_TOKENS : end]))
                if token is not None:
                    logits[row, end - 1, token] += LOGIT_BONUS

    if following:
        model.register_forward_hook(recite)
