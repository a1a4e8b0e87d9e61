"""The tokenizer of a submission that brings none."""

import os
from pathlib import Path

from harness.runner.tokenizer import MinerTokenizer


def load_default() -> MinerTokenizer:
    tokenizer = MinerTokenizer(Path(os.environ["PRISM_DEFAULT_TOKENIZER"]).read_bytes(), None)
    tokenizer.eos_token_id = tokenizer.backend_tokenizer.token_to_id("<|endoftext|>")
    return tokenizer
