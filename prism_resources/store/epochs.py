"""Stores each epoch's expected hotkeys, its leaves, and how far their delivery has come."""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa
from pydantic import TypeAdapter

from prism_core.emission import Standing
from prism_core.leaves import Leaf
from prism_core.metagraph import Metagraph
from prism_core.submission import Json
from prism_core.weights import Seal
from prism_resources.clock import now_ms
from prism_resources.store.rows import Tables, outcome_columns, read_outcome
from prism_resources.store.schema import epoch_records, epochs, leaves, outbox, record_parts


@dataclass(frozen=True, kw_only=True)
class Epoch:
    metagraph: Metagraph
    revision: int
    """The revision of the epoch's leaves: 0 before there are any, and one more at each change."""
    delivered_revision: int
    seal: Seal | None
    """The seal of the last revision that was delivered whole."""
    observed_at_ms: int
    standing: Standing | None
    refused_revision: int | None
    """The last revision of which the gateway refused a leaf, having judged them all."""

    @property
    def number(self) -> int:
        return self.metagraph.epoch

    @property
    def awaits_delivery(self) -> bool:
        return self.delivered_revision < self.revision

    @property
    def must_land_first(self) -> bool:
        """Whether these leaves hold up all later ones. Refused ones do not, as that may last."""
        return self.awaits_delivery and self.refused_revision != self.revision


_EPOCH = TypeAdapter(Epoch)


class Epochs(Tables):
    def add(self, metagraph: Metagraph) -> None:
        """Stores an epoch's expected set of hotkeys, unless the epoch already has one."""
        if self.find(metagraph.epoch) is None:
            row = {"epoch": metagraph.epoch, "metagraph": metagraph.model_dump()}
            self._insert(epochs, **row, revision=0, delivered_revision=0, observed_at_ms=now_ms())

    def find(self, epoch: int) -> Epoch | None:
        return self._last(epochs.c.epoch == epoch)

    def newest(self) -> Epoch | None:
        return self._last(sa.true())

    def numbers(self, limit: int, offset: int) -> list[int]:
        """Returns a page of the stored epochs' numbers, newest first."""
        query = sa.select(epochs.c.epoch).order_by(epochs.c.epoch.desc())
        return list(self.db.scalars(query.limit(limit).offset(offset)))

    def newest_with_leaves(self, *, before: int | None = None) -> Epoch | None:
        is_earlier = sa.true() if before is None else epochs.c.epoch < before
        return self._last((epochs.c.revision > 0) & is_earlier)

    def newest_delivered(self) -> Epoch | None:
        """Returns the emitter's cursor: the newest epoch with a revision delivered whole."""
        return self._last(epochs.c.delivered_revision > 0)

    def leaves(self, epoch: int, *, after_revision: int = 0) -> list[Leaf]:
        query = leaves.select().where(leaves.c.epoch == epoch, leaves.c.revision > after_revision)
        rows = sorted(self.db.execute(query), key=lambda row: row.miner_hotkey)
        return [Leaf(row.miner_hotkey, epoch, read_outcome(row), row.signature) for row in rows]

    def revise(self, epoch: Epoch, changed: Sequence[Leaf]) -> None:
        """Replaces some of the epoch's leaves. The new revision then awaits delivery."""
        revision = epoch.revision + 1
        if changed:
            replaced = leaves.c.miner_hotkey.in_([leaf.hotkey for leaf in changed])
            self.db.execute(leaves.delete().where(leaves.c.epoch == epoch.number, replaced))
            rows = [
                {"epoch": leaf.epoch, "miner_hotkey": leaf.hotkey, "signature": leaf.signature}
                | {"revision": revision, **outcome_columns(leaf.outcome)}
                for leaf in changed
            ]
            self.db.execute(leaves.insert(), rows)
        self._update(epochs.c.epoch, epoch.number, revision=revision)

    def set_standing(self, epoch: int, standing: Standing | None) -> None:
        document = standing.model_dump(mode="json") if standing else None
        self._update(epochs.c.epoch, epoch, standing=document)

    def mark_delivered(self, epoch: Epoch, seal: Seal) -> None:
        """Records the delivery of this revision, unless the leaves have been revised since."""
        document = {**vars(seal), "weights": list(seal.weights.items())}  # JSON has no integer keys
        update = epochs.update().filter_by(epoch=epoch.number, revision=epoch.revision)
        self.db.execute(update.values(delivered_revision=epoch.revision, seal=document))

    def mark_refused(self, epoch: Epoch) -> None:
        self._update(epochs.c.epoch, epoch.number, refused_revision=epoch.revision)

    def take_out_all(self) -> Json:
        """Removes every epoch, leaf and record, and returns their rows. Scores await an epoch."""
        tables = (record_parts, epoch_records, leaves, epochs)
        rows = {
            table.name: [row._asdict() for row in self.db.execute(table.select())]
            for table in tables
        }
        self.db.execute(outbox.update().values(emitted_epoch=None))
        for table in tables:
            self.db.execute(table.delete())
        return rows

    def _last(self, condition: sa.ColumnElement[bool]) -> Epoch | None:
        query = epochs.select().where(condition).order_by(epochs.c.epoch.desc()).limit(1)
        if (row := self.db.execute(query).first()) is None:
            return None
        seal = row.seal and {**row.seal, "weights": dict(row.seal["weights"])}
        return _EPOCH.validate_python({**row._asdict(), "seal": seal})
