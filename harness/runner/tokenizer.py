"""The tokenizer as miner code sees it, and its export as data."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tokenizers
import torch


class MinerTokenizer:
    """The common calls of a transformers tokenizer, without the seconds that importing one takes.

    Any other attribute is handed on to a real one, which is made when first needed.
    """

    def __init__(self, data: bytes, eos_token_id: int | None) -> None:
        self.backend_tokenizer = tokenizers.Tokenizer.from_buffer(data)
        self.backend_tokenizer.no_truncation()
        self.backend_tokenizer.no_padding()
        self.eos_token_id = eos_token_id
        self.vocab_size: int = max(self.backend_tokenizer.get_vocab().values()) + 1
        self._full: Any = None

    def __len__(self) -> int:
        return self.vocab_size

    def __call__(
        self,
        text: str | list[str],
        *,
        add_special_tokens: bool = True,
        truncation: bool = False,
        max_length: int | None = None,
        return_tensors: str | None = None,
        **others: object,
    ) -> Any:
        if others or not isinstance(text, str):
            return self._transformers()(
                text,
                add_special_tokens=add_special_tokens,
                truncation=truncation,
                max_length=max_length,
                return_tensors=return_tensors,
                **others,
            )
        ids = self.backend_tokenizer.encode(text, add_special_tokens=add_special_tokens).ids
        ids = ids[:max_length] if truncation else ids
        fields = {"input_ids": ids, "attention_mask": [1] * len(ids)}
        if return_tensors == "pt":
            return Encoding({k: torch.tensor([v], dtype=torch.int64) for k, v in fields.items()})
        return Encoding(fields)

    def decode(self, ids: Iterable[int], skip_special_tokens: bool = False, **_: object) -> str:
        return str(self.backend_tokenizer.decode([int(i) for i in ids], skip_special_tokens))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._transformers(), name)

    def _transformers(self) -> Any:
        if self._full is None:
            from transformers import PreTrainedTokenizerFast

            backend, eos = self.backend_tokenizer, self.eos_token_id
            end = None if eos is None else backend.id_to_token(eos)
            self._full = PreTrainedTokenizerFast(
                tokenizer_object=backend, eos_token=end, pad_token=end
            )
        return self._full


class Encoding(dict[str, Any]):
    """A result that is read by key or by attribute, like transformers' BatchEncoding."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def load_folder(folder: Path) -> Any:
    if [path.name for path in folder.iterdir()] == ["tokenizer.json"]:
        return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder, local_files_only=True, trust_remote_code=False)


def leading_bos(tokenizer: Any) -> int | None:
    """Return the token that goes before a text by default, which lm-evaluation-harness keeps."""
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    whole, bare = (backend.encode("a", add_special_tokens=each).ids for each in (True, False))
    return whole[0] if whole[: len(bare)] != bare else None


def export(tokenizer: object) -> tuple[bytes, int | None]:
    """Return a tokenizer's `tokenizer.json` and its end-of-text id."""
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not isinstance(backend, tokenizers.Tokenizer):
        raise TypeError(
            f"a {type(tokenizer).__name__} is code, and the examiner runs only data: give a "
            "tokenizers.Tokenizer or a fast transformers tokenizer"
        )
    return backend.to_str().encode(), getattr(tokenizer, "eos_token_id", None)
