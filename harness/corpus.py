"""Reads the training corpus, and holds back a validation cut that no training jail is served."""

import hashlib
import itertools
from collections.abc import Iterator
from pathlib import Path

from harness.protocol.order import CorpusCut

MIN_ROW_CHARS = 100
MIN_ROWS = 320


class BadCorpus(ValueError):
    pass


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cut_corpus(path: Path, *, train_rows: int, val_rows: int) -> CorpusCut:
    """Place the validation cut after `train_rows` rows, or at the end of a shorter corpus."""
    found = sum(1 for _ in itertools.islice(usable_rows(path), train_rows + val_rows + MIN_ROWS))
    if found < (needed := max(MIN_ROWS, val_rows + 1)):
        raise BadCorpus(
            f"{path} has {found} rows of {MIN_ROW_CHARS} characters or more; {needed} are needed"
        )
    return CorpusCut(
        path=str(path.resolve()),
        sha256=file_sha256(path),
        train_rows=min(train_rows, found - val_rows),
        val_rows=val_rows,
    )


def verify(cut: CorpusCut) -> None:
    path = Path(cut.path)
    if not path.is_file():
        raise BadCorpus(f"the corpus {path} is missing")
    if (found := file_sha256(path)) != cut.sha256:
        raise BadCorpus(f"the corpus {path} has SHA-256 {found}, not {cut.sha256}")


def validation_texts(cut: CorpusCut) -> list[str]:
    rows = usable_rows(Path(cut.path))
    return list(itertools.islice(rows, cut.train_rows, cut.train_rows + cut.val_rows))


def training_texts(cut: CorpusCut) -> Iterator[str]:
    """Yield every row outside the validation cut, except those that repeat a row inside it."""
    withheld = set(validation_texts(cut))
    return (text for text in usable_rows(Path(cut.path)) if text not in withheld)


def usable_rows(path: Path) -> Iterator[str]:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            if "text" not in file.schema_arrow.names:
                raise BadCorpus(f"{path} has no `text` column, only {file.schema_arrow.names}")
            for batch in file.iter_batches(batch_size=256, columns=["text"], use_threads=False):
                for text in batch.column(0).to_pylist():
                    if isinstance(text, str) and len(text) >= MIN_ROW_CHARS:
                        yield text
    except (OSError, pyarrow.ArrowException) as error:
        raise BadCorpus(f"{path} cannot be read as Parquet: {error}") from error
