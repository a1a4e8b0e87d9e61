"""The examiner's peak memory while it verifies, unpacks and reads a corpus with 1 GB of text."""

import tempfile
from pathlib import Path

import pyarrow
import pyarrow.parquet

from benchmarks.comparison import Comparison
from benchmarks.peak import peak_bytes_of

GROUPS, ROWS = 200, 1000
STREAMED = """
import itertools, tempfile
from harness import corpus
from harness.examiner.train.meter import Documents
cut = corpus.cut_corpus(path, train_rows=2048, val_rows=256)
with tempfile.TemporaryFile(dir=path.parent) as spool:
    documents = Documents(corpus.training_texts(cut), spool)
    sum(map(len, itertools.islice(documents.shuffled(0), len(documents))))
"""
LOADED = "import pyarrow.parquet; pyarrow.parquet.read_table(path)['text'].to_pylist()"
PRELUDE = "import pathlib, sys; path = pathlib.Path(sys.argv[1])\n"


def measure() -> list[Comparison]:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "corpus.parquet")
        with pyarrow.parquet.ParquetWriter(path, pyarrow.schema({"text": "string"})) as writer:
            for group in range(GROUPS):
                texts = [f"{group:04} {row:04} " * 500 for row in range(ROWS)]
                writer.write_table(pyarrow.table({"text": texts}))
        ours, baseline = (
            peak_bytes_of(PRELUDE + code, path) / 2**20 for code in (STREAMED, LOADED)
        )
    work, against = "serve a 1 GB corpus", "load its text column"
    return [Comparison(work=work, unit="MiB", ours=ours, baseline=baseline, against=against)]
