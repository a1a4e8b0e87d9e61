"""The analysts' copy of everything, as Parquet. Reading it takes no lock."""

import itertools
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet

from prism_core.errors import PrismError
from prism_core.submission import Json
from prism_resources.files import atomic_path

FORMAT = "1"
TEXT, INT, REAL, FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()
OUTCOME = {"score": INT, "no_score_reason": INT}
LABELS = {
    "profile": TEXT, "pack_tier": TEXT, "jailed": FLAG, "live": FLAG, "attested": FLAG,
    "contamination_checked": FLAG, "audited": FLAG, "reviewer": TEXT,
}  # fmt: skip
VIEWS = {
    "submissions": {
        "id": TEXT, "miner_hotkey": TEXT, "label": TEXT, "epoch": INT, "status": TEXT,
        "profile": TEXT, "recipe": TEXT, "competition_id": TEXT, **OUTCOME, "bpb": REAL,
        "n_params": INT, "error_detail": TEXT, "created_at_ms": INT, "updated_at_ms": INT,
    },
    "run_metrics": {
        "submission_id": TEXT, "key": TEXT, "value": REAL, "censored": TEXT, "zone": TEXT,
    },
    "run_items": {
        "submission_id": TEXT, "group": TEXT, "task": TEXT, "metric": TEXT, "cluster": TEXT,
        "value": REAL, "correct": FLAG, "answered": FLAG,
    },
    "scores": {
        "submission_id": TEXT, "miner_hotkey": TEXT, **OUTCOME, "scoring_mode": TEXT,
        "scoring_version": INT, "anchor_version": INT, "is_current": FLAG, "emitted_epoch": INT,
        **LABELS, "scored_at_ms": INT,
    },
    "leaves": {"epoch": INT, "miner_hotkey": TEXT, **OUTCOME, "signature": TEXT, "delivered": FLAG},
    "events": {"id": INT, "submission_id": TEXT, "stage": TEXT, "detail": TEXT, "at_ms": INT},
}  # fmt: skip


@dataclass(frozen=True)
class Lake:
    root: Path

    def write(self, view: str, rows: Iterable[Json], *, part: str = "all") -> int:
        """Replace one file of a view, by rename. Only the view's declared columns are kept."""
        schema = pa.schema(VIEWS[view], metadata={"prism_lake_format": FORMAT})
        flat = (
            {name: json.dumps(v) if isinstance(v, dict) else v for name, v in row.items()}
            for row in rows
        )
        count = 0
        with (
            atomic_path(self.root / view / f"{part}.parquet") as partial,
            pyarrow.parquet.ParquetWriter(partial, schema) as writer,
        ):
            while chunk := list(itertools.islice(flat, 50_000)):
                writer.write_table(pa.Table.from_pylist(chunk, schema))
                count += len(chunk)
        return count

    def query(self, sql: str) -> pa.Table:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
            try:
                for view in VIEWS:
                    connection.register(view, self._snapshot(view))
                relation = connection.sql(sql)
                return pa.table({}) if relation is None else relation.to_arrow_table()
            except (duckdb.Error, pa.ArrowException) as error:
                raise PrismError(str(error)) from None

    def _snapshot(self, view: str) -> pyarrow.dataset.Dataset:
        """The view's files as they are now, mapped into memory.

        Given a path, DuckDB opens it more than once, and a rename in between would pair one
        version's footer with another's pages.
        """
        parquet, parts = pyarrow.dataset.ParquetFileFormat(), []
        for path in sorted((self.root / view).glob("*.parquet")):
            with pa.memory_map(str(path)) as file:
                parts.append(parquet.make_fragment(file.read_buffer()))
        return pyarrow.dataset.FileSystemDataset(parts, pa.schema(VIEWS[view]), parquet)
