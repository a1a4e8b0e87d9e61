"""Fetches the first rows of the live recipe's corpus, so that a small run has real text."""

from pathlib import Path

import pyarrow
import pyarrow.parquet

from prism_core.errors import PrismError
from prism_core.recipe import LIVE
from prism_resources.files import atomic_path
from prism_resources.home import Home
from prism_services.runs.driver import Progress

SAMPLE_ROWS = 20_000
"""About 20 million tokens, and 60 MB of the shard's 2.2 GB."""


def live_sample(home: Home, progress: Progress) -> Path:
    """Returns the sample's file, which is downloaded once. It has the live validation cut."""
    path = home.dev_corpus.with_name("fineweb-edu-sample.parquet")
    if not path.exists():
        with atomic_path(path) as partial:
            pyarrow.parquet.write_table(_download(progress), partial, compression="zstd")
    return path


def _download(progress: Progress) -> pyarrow.Table:
    import aiohttp
    import fsspec

    url, rows = LIVE.dataset_url, 0
    groups: list[pyarrow.Table] = []
    # With no cache, fsspec asks for just the bytes that are read.
    options = {"cache_type": "none", "client_kwargs": {"trust_env": True}}
    progress(f"downloading {SAMPLE_ROWS:,} rows of {LIVE.dataset_ref}, once")
    try:
        with fsspec.open(url, expand=False, **options) as stream:
            file = pyarrow.parquet.ParquetFile(stream)
            while rows < SAMPLE_ROWS and len(groups) < file.num_row_groups:
                groups.append(file.read_row_group(len(groups), columns=["text"]))
                rows += groups[-1].num_rows
                progress(f"downloaded {rows:,} of {SAMPLE_ROWS:,} rows")
        return pyarrow.concat_tables(groups)
    except (OSError, ValueError, aiohttp.ClientError, pyarrow.ArrowException) as error:
        raise PrismError(
            f"cannot download real text from {url}: {error.__cause__ or error}. Try again, or give "
            "--corpus a Parquet file with a `text` column"
        ) from None
