"""Holds rows of the dev profile's corpus back, so that it has a sealed text with no download.

A pod is sent the whole corpus file. So the rows that are held back leave the file, and runs train
on a copy without them.
"""

import itertools
from pathlib import Path

from harness.corpus import file_sha256, usable_rows
from harness.protocol.order import CorpusCut
from prism_resources.files import atomic_path
from prism_resources.home import Home

TRAINING, HELD_BACK = "training.parquet", "held-back.parquet"
ONE_ROW_IN, AMONG_FIRST_ROWS = 6, 9600
ROWS_AT_ONCE = 4096


def hold_back(home: Home, whole: CorpusCut) -> CorpusCut:
    """Returns the corpus that is left to train on, which has the same validation cut."""
    folder = home.split_corpus(f"{whole.sha256[:16]}-{whole.train_rows}-{whole.val_rows}")
    with home.lock("corpus"):
        if not folder.exists():
            with atomic_path(folder) as partial:
                partial.mkdir()
                _split(whole, partial)
    return CorpusCut(
        path=str(folder / TRAINING),
        sha256=file_sha256(folder / TRAINING),
        train_rows=sum(not _is_held_back(whole, row) for row in range(whole.train_rows)),
        val_rows=whole.val_rows,
    )


def _is_held_back(whole: CorpusCut, row: int) -> bool:
    is_in_cut = 0 <= row - whole.train_rows < whole.val_rows
    return not is_in_cut and row < AMONG_FIRST_ROWS and row % ONE_ROW_IN == ONE_ROW_IN - 1


def _split(whole: CorpusCut, folder: Path) -> None:
    import pyarrow
    from pyarrow.parquet import ParquetWriter

    schema, rows = (
        pyarrow.schema({"text": pyarrow.string()}),
        enumerate(usable_rows(Path(whole.path))),
    )
    with (
        ParquetWriter(folder / TRAINING, schema, compression="zstd") as training,
        ParquetWriter(folder / HELD_BACK, schema, compression="zstd") as held_back,
    ):
        while some := list(itertools.islice(rows, ROWS_AT_ONCE)):
            for writer, wanted in ((training, False), (held_back, True)):
                if texts := [text for row, text in some if _is_held_back(whole, row) == wanted]:
                    writer.write_table(pyarrow.table({"text": texts}, schema))
