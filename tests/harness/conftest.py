import pytest
import tokenizers

from harness.examiner.tokenizer import Tokenizer
from harness.protocol.order import TrainingBudget
from prism_core.recipe import DEV


def byte_level(merges=(), normalizer=None):
    """One token a byte, and one more for each merge."""
    entries = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    model = tokenizers.models.BPE({entry: i for i, entry in enumerate(entries)}, list(merges))
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(False, use_regex=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    if normalizer:
        backend.normalizer = normalizer
    return Tokenizer(backend.to_str().encode(), source="hook", eos_token_id=None)


def plan(**changes):
    return TrainingBudget(**{**DEV.model_dump(include=set(TrainingBudget.model_fields)), **changes})


@pytest.fixture(scope="session")
def tokenizer():
    return byte_level()
