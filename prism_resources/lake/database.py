"""Writes the file that DuckDB clients open. It holds its own rows, so it refers to no path.

Whoever opens a DuckDB file locks it, so the pipeline never opens the analysts' file. It keeps a
draft with a table for each Parquet file, loads the files that changed, and then the draft and the
analysts' file change places. A draft that anybody still has open, or has altered, is left to them,
and only then is a whole file copied. So the file takes twice its size on disk, and it is copied at
every publication where Linux's file leases are not available, as on NFS.
"""

import fcntl
import os
import shutil
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import duckdb

from prism_core.errors import OperatorFault
from prism_resources.files import sync, write_file
from prism_resources.lake.parquet import Folder, mapped, version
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
    draft, former, record = (path.with_name(name) for name in (".draft", ".former", ".written"))
    draft.parent.mkdir(parents=True, exist_ok=True)
    written = record.read_text(errors="replace").split() if record.exists() else []
    if version(draft) not in written or not _is_unused(draft):
        draft.unlink(missing_ok=True)
        if version(path) in written:
            shutil.copyfile(path, draft)
            if version(path) not in written:  # altered during the copy
                draft.unlink()
    _log_of(draft).unlink(missing_ok=True)
    try:
        with connect(draft) as db:
            db.execute("BEGIN; CREATE SCHEMA IF NOT EXISTS stored")
            present = _row_counts(db)
            counts = {view: _load(db, view, paths, present) for view, paths in files.items()}
            db.execute("COMMIT; CHECKPOINT")
    except duckdb.Error as error:
        record.unlink(missing_ok=True)  # either file may be the cause, so the next try uses neither
        raise OperatorFault(f"cannot write {path}: {error}") from None
    sync(draft)
    unaltered = [each for each in written if each == version(path)]
    write_file(record, " ".join([str(version(draft)), *unaltered]).encode())
    former.unlink(missing_ok=True)
    if path.exists():
        os.link(path, former)
    _log_of(path).unlink(missing_ok=True)  # an analyst's changes to the file that goes
    draft.replace(path)
    if former.exists():
        former.replace(draft)
    sync(path.parent)
    return counts


def _load(
    db: duckdb.DuckDBPyConnection, view: str, paths: Sequence[Path], tables: Mapping[str, int]
) -> int:
    """Makes a view the union of a table for each file, and returns its number of rows."""
    about, columns = VIEWS[view]
    names, prefix = ", ".join(f'"{name}"' for name in columns), f"{view}-{VIEWS[view].digest}"
    wanted = {f"{prefix}-of-{version(p)}": [p] for p in paths} or {f"{prefix}-of-nothing": []}
    present = {name for name in tables if name.startswith(f"{view}-")}
    rows = sum(tables[name] for name in present & wanted.keys())
    if present == wanted.keys():
        return rows
    for table in present - wanted.keys():
        db.execute(f'DROP TABLE stored."{table}"')
    for table in wanted.keys() - present:
        db.register("file", Folder(Path(), VIEWS[view].schema).dataset(map(mapped, wanted[table])))
        made = db.execute(f'CREATE TABLE stored."{table}" AS SELECT {names} FROM file')
        rows += made.fetchall()[0][0]
    # The union is a view of its own, because each comment costs more the longer its view is.
    union = " UNION ALL ".join(f'FROM stored."{table}"' for table in wanted)
    db.execute(f'CREATE OR REPLACE VIEW stored."{view}-all" AS {union}')
    if not any(name.startswith(f"{prefix}-of-") for name in present):
        db.execute(f'CREATE OR REPLACE VIEW {view} AS SELECT {names} FROM stored."{view}-all"')
        db.execute(f"COMMENT ON VIEW {view} IS {_literal(about)}")
        for name, (_, meaning) in columns.items():
            db.execute(f'COMMENT ON COLUMN {view}."{name}" IS {_literal(meaning)}')
    return rows


def _row_counts(db: duckdb.DuckDBPyConnection) -> dict[str, int]:
    """Returns each table's number of rows. The estimate is exact, as no row is ever deleted."""
    return dict(db.execute("SELECT table_name, estimated_size FROM duckdb_tables()").fetchall())


def _is_unused(path: Path) -> bool:
    """Returns whether it is certain that a file has no other name and that nobody has it open.

    A program that copies the file takes no lock, but Linux grants a write lease only to the one
    process that has a file open. Closing the file ends the lease.
    """
    if sys.platform != "linux":
        return False
    with path.open("rb") as file:
        try:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # a broken lease's own signal kills
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        except OSError:
            return False
        return os.fstat(file.fileno()).st_nlink == 1


def _literal(text: str) -> str:
    return str(duckdb.ConstantExpression(text))


def _log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.wal")
