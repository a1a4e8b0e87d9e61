"""Removes Dagster's old runs, their events and the sensors' old ticks.

Dagster has no retention for runs, and deleting one on SQLite leaves its log's file behind, so this
reads and writes Dagster's tables. An old run stays if it is the last to have planned or
materialised some partition of an asset, or if `Attempts` still counts on it.
"""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import dagster as dg
import sqlalchemy as sa
from dagster._core.storage.event_log import schema as event_tables
from dagster._core.storage.event_log.sqlite.sqlite_event_log import SqliteEventLogStorage
from dagster._core.storage.runs import schema as run_tables
from dagster._core.storage.schedules import schema as tick_tables

from prism_assets.attempts import WORK_TAG
from prism_resources.files import write_file

events, checks = event_tables.SqlEventLogStorageTable, event_tables.AssetCheckExecutionsTable
runs, tags, ticks = run_tables.RunsTable, run_tables.RunTagsTable, tick_tables.JobTickTable

FINISHED = ("SUCCESS", "FAILURE", "CANCELED")
SHOWN_EVENTS = ("ASSET_MATERIALIZATION", "ASSET_MATERIALIZATION_PLANNED")
DONE_ONCE = ("open_round", "build_pack", "show_anchors", "draw_sealed_text")
"""The jobs that a sensor would request again if it no longer saw their success."""
PERIODIC = ("reconcile_pods", "publish_lake", "prune")
"""The jobs whose failed work is soon replaced by other work, and is not tried for ever."""
KEPT_ATTEMPTS = 10
"""Of work that has not succeeded, besides the first. More change neither a pause nor giving up."""
RUNS_AT_ONCE = 20_000
"""So that a long backlog does not take `prune` past the time limit of a run."""


def prunable_since(dagster_home: Path) -> datetime:
    """Returns when a release that prunes first used this home. The first call records that."""
    path = dagster_home / "prunable-since"
    if not path.exists():
        write_file(path, datetime.now(UTC).isoformat().encode())
    return datetime.fromisoformat(path.read_text().strip())


def prune_history(
    instance: dg.DagsterInstance,
    *,
    keep_days: float,
    since: datetime | None,
    dry_run: bool = False,
    progress: Callable[[str], None] = lambda _: None,
) -> tuple[int, int]:
    """Returns how many runs and ticks it removed. Those from before `since` are left alone."""
    first = _as_stored(since or datetime.fromtimestamp(0, UTC))
    last = _as_stored(datetime.now(UTC) - timedelta(days=min(keep_days, 100_000)))
    storages: Any = instance.run_storage, instance.event_log_storage, instance.schedule_storage
    run_storage, event_storage, tick_storage = storages
    is_work = (tags.c.run_id == runs.c.run_id) & (tags.c.key == WORK_TAG)
    with run_storage.connect() as db:
        old = db.execute(
            sa.select(*runs.c["run_id", "pipeline_name", "status"], tags.c.value.label("work"))
            .outerjoin_from(runs, tags, is_work)
            .where(runs.c.status.in_(FINISHED), runs.c.create_timestamp >= first)
            .where(runs.c.update_timestamp < last)
            .order_by(runs.c.id)
        ).all()
    kept = {*_shown(event_storage), *_counted(old)}
    doomed = [run.run_id for run in old if run.run_id not in kept][:RUNS_AT_ONCE]
    for number, run_id in enumerate(() if dry_run else doomed, 1):
        _delete_events(event_storage, run_id)  # first, as the run's row is how they are found
        run_storage.delete_run(run_id)
        if number % 1000 == 0:
            progress(f"removed {number:,} of {len(doomed):,} runs")
    is_old = (ticks.c.timestamp >= first) & (ticks.c.timestamp < last)
    with tick_storage.connect() as db:
        count = db.scalar(sa.select(sa.func.count()).where(is_old))
        if not dry_run:
            db.execute(ticks.delete().where(is_old))
    return len(doomed), count


def _as_stored(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(tzinfo=None)


def _shown(storage: Any) -> Collection[str]:
    """Returns the runs that the latest state of some asset's partition, or check, comes from."""
    latest_events = (
        sa.select(sa.func.max(events.c.id))
        .where(events.c.dagster_event_type.in_(SHOWN_EVENTS))
        .group_by(*events.c["asset_key", "partition", "dagster_event_type"])
    )
    latest_checks = sa.select(sa.func.max(checks.c.id)).group_by(
        *checks.c["asset_key", "check_name", "partition"]
    )
    with storage.index_connection() as db:
        return {
            run_id
            for table, latest in ((events, latest_events), (checks, latest_checks))
            for run_id in db.scalars(sa.select(table.c.run_id).where(table.c.id.in_(latest)))
        }


def _counted(old: Sequence[Any]) -> Iterator[str]:
    """Yields the runs that decide whether, and when, their work is requested again."""
    tagged = (run for run in old if run.work and run.pipeline_name not in PERIODIC)
    for _, group in itertools.groupby(sorted(tagged, key=lambda r: r.work), lambda r: r.work):
        attempts = list(group)
        if attempts[-1].status != "SUCCESS":
            yield from (run.run_id for run in (attempts[0], *attempts[-KEPT_ATTEMPTS:]))
        elif attempts[-1].pipeline_name in DONE_ONCE:
            yield attempts[-1].run_id


def _delete_events(storage: Any, run_id: str) -> None:
    storage.delete_events(run_id)
    with storage.index_connection() as db:
        db.execute(checks.delete().where(checks.c.run_id == run_id))
    if isinstance(storage, SqliteEventLogStorage):
        storage._initialized_dbs.discard(run_id)
        for suffix in ("", "-wal", "-shm"):
            Path(storage.path_for_shard(run_id) + suffix).unlink(missing_ok=True)
