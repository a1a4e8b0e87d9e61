"""Provides the tokenizer for a submission without one: gpt2 in `live`, a small BPE in `dev`."""

import itertools
from pathlib import Path

import tokenizers

from harness import corpus
from harness.examiner.tokenizer import END_OF_TEXT
from harness.protocol.order import CorpusCut
from prism_core.errors import OperatorFault
from prism_resources import hub
from prism_resources.files import atomic_path, write_file

DEV_VOCAB_SIZE = 2048
DEV_FITTING_ROWS = 2000
GPT2 = "openai-community/gpt2"
GPT2_SHA256 = "8414cab924d8b9b33013f0d221c5862f365ee9be39c5c2bfae8a5a9e970478a6"


def gpt2_tokenizer(folder: Path) -> Path:
    path = folder / "gpt2.json"
    if not path.exists():
        source = hub.download(GPT2, ["tokenizer.json"]) / "tokenizer.json"
        write_file(path, source.read_bytes())
    if corpus.file_sha256(path) != GPT2_SHA256:
        raise OperatorFault(f"{path} is not the pinned tokenizer.json of {GPT2}; delete it")
    return path


def fitted_tokenizer(folder: Path, cut: CorpusCut) -> Path:
    """Returns a byte-level BPE fitted to training rows only, never to the validation cut."""
    path = folder / f"bpe-{cut.sha256[:16]}-{cut.train_rows}-{cut.val_rows}.json"
    if not path.exists():
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = tokenizers.decoders.ByteLevel()
        trainer = tokenizers.trainers.BpeTrainer(
            vocab_size=DEV_VOCAB_SIZE,
            special_tokens=[END_OF_TEXT],
            initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        texts = list(itertools.islice(corpus.training_texts(cut), DEV_FITTING_ROWS))
        tokenizer.train_from_iterator(texts, trainer)
        with atomic_path(path) as partial:
            tokenizer.save(str(partial))
    return path
