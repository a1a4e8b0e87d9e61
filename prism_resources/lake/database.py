"""Writes the file that DuckDB clients open. It holds its own rows, so it refers to no path.

Whoever opens a DuckDB file locks it, so the pipeline never opens the analysts' file. It keeps a
draft with a table for each Parquet file, loads the files that changed, and renames a copy of the
draft over the analysts' file.
"""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import duckdb

from prism_core.errors import OperatorFault
from prism_resources.files import atomic_path
from prism_resources.lake.parquet import Folder, mapped
from prism_resources.lake.views import VIEWS

OLDEST_CLIENT = "v1.0.0"


def connect(path: Path | str = ":memory:") -> duckdb.DuckDBPyConnection:
    """Opens DuckDB so that it downloads nothing and draws no progress bar."""
    db = duckdb.connect(
        path,
        config={
            "autoinstall_known_extensions": False,
            "storage_compatibility_version": OLDEST_CLIENT,
        },
    )
    db.execute("SET enable_progress_bar = false")
    return db


def write_database(path: Path, files: Mapping[str, Sequence[Path]]) -> dict[str, int]:
    """Replaces the database with the rows of these files, and returns each view's row count."""
    draft = path.with_name(".draft")
    draft.parent.mkdir(parents=True, exist_ok=True)
    try:
        with connect(draft) as db:
            db.execute("BEGIN; CREATE SCHEMA IF NOT EXISTS stored")
            counts = {view: _load(db, view, paths) for view, paths in files.items()}
            db.execute("COMMIT; CHECKPOINT")
    except duckdb.Error as error:
        draft.unlink(missing_ok=True)  # it may be the cause, and the next try makes another
        _log_of(draft).unlink(missing_ok=True)
        raise OperatorFault(f"cannot write {path}: {error}") from None
    with atomic_path(path) as partial:
        shutil.copyfile(draft, partial)
        _log_of(path).unlink(missing_ok=True)  # an analyst's changes to the file that goes
    return counts


def _load(db: duckdb.DuckDBPyConnection, view: str, paths: Sequence[Path]) -> int:
    about, columns = VIEWS[view]
    names = ", ".join(f'"{name}"' for name in columns)
    wanted = {f"{view}-{len(columns)}-{_version(path)}": [path] for path in paths}
    wanted = wanted or {f"{view}-{len(columns)}-empty": []}
    listing = "SELECT table_name FROM duckdb_tables() WHERE starts_with(table_name, ?)"
    present = {name for (name,) in db.execute(listing, [f"{view}-"]).fetchall()}
    for table in present - wanted.keys():
        db.execute(f'DROP TABLE stored."{table}"')
    for table in wanted.keys() - present:
        db.register("file", Folder(Path(), VIEWS[view].schema).dataset(map(mapped, wanted[table])))
        db.execute(f'CREATE TABLE stored."{table}" AS SELECT {names} FROM file')
    union = " UNION ALL ".join(f'SELECT {names} FROM stored."{table}"' for table in wanted)
    db.execute(f"CREATE OR REPLACE VIEW {view} AS {union}")
    db.execute(f"COMMENT ON VIEW {view} IS {_literal(about)}")
    for name, (_, meaning) in columns.items():
        db.execute(f'COMMENT ON COLUMN {view}."{name}" IS {_literal(meaning)}')
    return int(db.execute(f"SELECT count(*) FROM {view}").fetchall()[0][0])


def _version(path: Path) -> str:
    found = path.stat()
    return f"{found.st_ino:x}-{found.st_mtime_ns:x}-{found.st_size:x}"


def _literal(text: str) -> str:
    return str(duckdb.ConstantExpression(text))


def _log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.wal")
