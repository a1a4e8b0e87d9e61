import hashlib
import math
import re

import pytest
from pyarrow import parquet
from tokenizers import ByteLevelBPETokenizer

from eval_packs.build import dev_corpus


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "dev" / "corpus.parquet"
    dev_corpus.write_dev_corpus(path)
    assert list(path.parent.iterdir()) == [path]
    table = parquet.ParquetFile(path).read()
    assert table.column_names == ["text"]
    return table["text"].to_pylist()


def test_the_text_never_changes_by_accident(texts):
    assert hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16] == "da89a97c656c4413"


def test_documents_are_distinct_short_and_varied(texts):
    assert len(set(texts)) == 2400
    assert all(400 <= len(text) <= 1500 and "{" not in text for text in texts)
    assert len(set(re.findall("[a-z]+", " ".join(texts[:400]).lower()))) > 800


def test_no_sentence_is_in_the_dev_rows(texts, dev_rows):
    rows = " ".join(path.read_text() for path in dev_rows.iterdir()).lower()
    corpus = {part.strip() for part in re.split('[.?"]', " ".join(texts).lower())}
    shared = corpus & {part.strip() for part in re.split(r'[.?"\\]', rows)}
    assert shared == {""}


@pytest.mark.slow
def test_the_random_choices_cost_over_two_bits_a_token(texts, monkeypatch):
    bits, pick = [], dev_corpus._Writer._pick

    def counted(writer, rule):
        options, picked = writer._options[rule], pick(writer, rule)
        bits.append(math.log2(len(options) / options.count(picked)))
        return picked

    monkeypatch.setattr(dev_corpus._Writer, "_pick", counted)
    dev_corpus.dev_texts()
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(texts, vocab_size=2048, show_progress=False)
    assert tokenizer.get_vocab_size() == 2048
    assert sum(bits) / sum(len(tokenizer.encode(text)) for text in texts) > 2
