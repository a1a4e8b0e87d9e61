"""Tells whether the tables that an answer was read from have been written since.

A transaction that writes a table gives that table a new random stamp, in the same commit. The
statements themselves are watched, so no query has to declare what it reads or writes. A stamp is
kept as the holder of a lease that never lapses, because it concerns this database alone and, like
a lease, is not copied into a backup. A write that does not go through `Store` leaves no stamp.
"""

import contextlib
import re
import secrets
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

import sqlalchemy as sa

from prism_resources.store.schema import leases, metadata

Answer = TypeVar("Answer")
Seen: TypeAlias = dict[str, str | None]
"""The stamp of each table that was read, or None for a table that has no stamp yet."""
Memory: TypeAlias = dict[Hashable, tuple[Seen, Any]]

_PREFIX, _NEVER_MS = "written/", 2**63 - 1
_TABLE = "({})\\b".format("|".join(name for name in metadata.tables if name != leases.name))
_READS = re.compile(rf"(?<![.\w]){_TABLE}")
_WRITES = re.compile(rf"\b(?:INSERT INTO|UPDATE|DELETE FROM)\s+\"?{_TABLE}", re.IGNORECASE)
_STORED = sa.select(leases.c.name, leases.c.holder).where(leases.c.name.startswith(_PREFIX))
_SAVE = sa.text(
    f"INSERT INTO leases (name, holder, expires_at_ms) VALUES (:name, :stamp, {_NEVER_MS}) "
    "ON CONFLICT (name) DO UPDATE SET holder = excluded.holder"
)


class Stamps:
    """The stamps as one transaction sees them, with its own writes."""

    def __init__(self, connection: sa.Connection, memory: Memory) -> None:
        self._db, self._memory = connection.execution_options(stamps=self), memory
        self._stored: dict[str, str] | None = None
        self._written: dict[str, str] = {}
        self._readers: list[set[str]] = []

    @staticmethod
    def of(connection: sa.Connection) -> "Stamps":
        stamps: Stamps = connection.get_execution_options()["stamps"]
        return stamps

    def all(self) -> dict[str, str]:
        if self._stored is None:
            rows = self._db.execute(_STORED)
            self._stored = {name.removeprefix(_PREFIX): stamp for name, stamp in rows}
        return self._stored | self._written

    def written_since(self, seen: Mapping[str, str | None]) -> set[str]:
        now = self.all()
        return {table for table, stamp in seen.items() if now.get(table) != stamp}

    @contextlib.contextmanager
    def reading(self) -> Iterator[Seen]:
        """Yields a dict that, once the block has ended, holds each table that the block read."""
        seen: Seen = {}
        before = self.all()
        self._readers.append(tables := set[str]())
        try:
            yield seen
        finally:
            self._readers.pop()
        seen.update((table, before.get(table)) for table in tables)

    def remembered(self, key: Hashable, compute: Callable[[], Answer]) -> Answer:
        """Returns this process's last answer for `key`, unless a table that it read was written.

        `compute` must depend on the store and `key` alone: not on the time, and not on a lease.
        The answer is shared, so the caller must not change it.
        """
        known = self._memory.get(key)
        if known is None or self.written_since(known[0]):
            with self.reading() as seen:
                fresh = compute()
            known = self._memory[key] = seen, fresh
        for tables in self._readers:
            tables.update(known[0])
        answer: Answer = known[1]
        return answer

    def save(self) -> None:
        """Stores the stamps of what the transaction wrote. It is the last step before a commit."""
        if rows := [{"name": _PREFIX + name, "stamp": new} for name, new in self._written.items()]:
            self._db.execute(_SAVE, rows)

    def note(self, statement: str) -> None:
        for table in _WRITES.findall(statement):
            self._written[table.lower()] = secrets.token_hex(8)
        for tables in self._readers:
            tables.update(_READS.findall(statement))


def watch_statements(engine: sa.Engine) -> None:
    """Shows each statement to the `Stamps` of its connection."""

    @sa.event.listens_for(engine, "before_cursor_execute")
    def note(connection: sa.Connection, _: object, statement: str, *__: object) -> None:
        if stamps := connection.get_execution_options().get("stamps"):
            stamps.note(statement)
