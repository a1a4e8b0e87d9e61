"""Epochs: the expected set of each, its leaves, and how far their delivery has come."""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from prism_core.emission import Standing
from prism_core.leaves import Leaf
from prism_core.metagraph import Metagraph
from prism_core.weights import Seal
from prism_resources.clock import now_ms
from prism_resources.store.rows import Tables, outcome_columns, read_outcome
from prism_resources.store.schema import epochs, leaves


@dataclass(frozen=True, kw_only=True)
class Epoch:
    metagraph: Metagraph
    revision: int
    """Of its leaf set: 0 before the first, and one more at each change."""
    delivered_revision: int
    seal: Seal | None
    """Of the last set that was delivered whole."""
    observed_at_ms: int
    standing: Standing | None

    @property
    def number(self) -> int:
        return self.metagraph.epoch

    @property
    def awaits_delivery(self) -> bool:
        return self.delivered_revision < self.revision


class Epochs(Tables):
    def add(self, metagraph: Metagraph) -> None:
        """Store an epoch's expected set. The first one stored stands."""
        if self.find(metagraph.epoch) is None:
            self.db.execute(
                epochs.insert().values(
                    epoch=metagraph.epoch,
                    metagraph=metagraph.model_dump(),
                    revision=0,
                    delivered_revision=0,
                    observed_at_ms=now_ms(),
                )
            )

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
        """The emitter's cursor. It moves only when a whole set has landed."""
        return self._last(epochs.c.delivered_revision > 0)

    def leaves(self, epoch: int, *, after_revision: int = 0) -> list[Leaf]:
        query = leaves.select().where(leaves.c.epoch == epoch, leaves.c.revision > after_revision)
        found = [
            Leaf(
                row.miner_hotkey, epoch, read_outcome(row.score, row.no_score_reason), row.signature
            )
            for row in self.db.execute(query)
        ]
        return sorted(found, key=lambda leaf: leaf.hotkey)

    def revise(self, epoch: Epoch, changed: Sequence[Leaf]) -> None:
        """Replace some leaves of the set, which then awaits delivery."""
        revision = epoch.revision + 1
        for leaf in changed:
            key = {"epoch": leaf.epoch, "miner_hotkey": leaf.hotkey}
            self.db.execute(leaves.delete().filter_by(**key))
            self.db.execute(
                leaves.insert().values(
                    **key,
                    **outcome_columns(leaf.outcome),
                    signature=leaf.signature,
                    revision=revision,
                )
            )
        self.db.execute(epochs.update().filter_by(epoch=epoch.number).values(revision=revision))

    def set_standing(self, epoch: int, standing: Standing | None) -> None:
        document = standing.model_dump(mode="json") if standing else None
        self.db.execute(epochs.update().filter_by(epoch=epoch).values(standing=document))

    def mark_delivered(self, epoch: Epoch, seal: Seal) -> None:
        document = {
            "merkle_root": seal.merkle_root,
            "weights": list(seal.weights.items()),
            "final_vector": seal.final_vector,
        }
        self.db.execute(
            epochs.update()
            .filter_by(epoch=epoch.number, revision=epoch.revision)
            .values(delivered_revision=epoch.revision, seal=document)
        )

    def _last(self, condition: sa.ColumnElement[bool]) -> Epoch | None:
        query = epochs.select().where(condition).order_by(epochs.c.epoch.desc()).limit(1)
        if (row := self.db.execute(query).first()) is None:
            return None
        return Epoch(
            metagraph=Metagraph.model_validate(row.metagraph),
            revision=row.revision,
            delivered_revision=row.delivered_revision,
            observed_at_ms=row.observed_at_ms,
            standing=row.standing and Standing.model_validate(row.standing),
            seal=row.seal
            and Seal(
                merkle_root=row.seal["merkle_root"],
                weights=dict(row.seal["weights"]),
                final_vector=[(uid, weight) for uid, weight in row.seal["final_vector"]],
            ),
        )
