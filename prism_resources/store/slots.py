"""Stores each hotkey's one submission slot, its requests' nonces, and its coldkey's tries."""

import sqlalchemy as sa

from prism_core.lifecycle import Slot, SlotState
from prism_resources.clock import now_ms
from prism_resources.store.rows import Tables
from prism_resources.store.schema import nonces, slots, tries

NONCE_MEMORY_NS = 7 * 24 * 3600 * 10**9
"""How long a nonce is remembered, which is far longer than any signature is accepted."""


class Slots(Tables):
    def get(self, hotkey: str) -> Slot:
        row = self.db.execute(slots.select().filter_by(hotkey=hotkey)).first()
        return Slot(SlotState(row.state), row.submission_id, row.since_ms) if row else Slot()

    def claim(self, hotkey: str, submission_id: str) -> None:
        self.reopen(hotkey)
        holder = {"hotkey": hotkey, "submission_id": submission_id}
        self._insert(slots, **holder, state=SlotState.REGISTERED, since_ms=now_ms())

    def settle(self, submission_id: str, state: SlotState) -> None:
        """Sets the state of the slot that this submission holds, if it still holds one."""
        self._update(slots.c.submission_id, submission_id, state=state, since_ms=now_ms())

    def reopen(self, hotkey: str) -> None:
        self.db.execute(slots.delete().where(slots.c.hotkey == hotkey))

    def note_try(self, owner: str, kind: str) -> None:
        self._insert(tries, owner=owner, kind=kind, at_ms=now_ms())

    def tries(self, owner: str, kind: str, *, since_ms: int) -> list[int]:
        """Returns the times of a coldkey's tries of one kind, oldest first."""
        query = sa.select(tries.c.at_ms).filter_by(owner=owner, kind=kind)
        return list(self.db.scalars(query.where(tries.c.at_ms > since_ms).order_by(tries.c.at_ms)))

    def spend_nonce(self, hotkey: str, nonce: int) -> bool:
        """Records the nonce as used. Returns False if it was used before."""
        if self._exists(nonces.c.hotkey == hotkey, nonces.c.nonce == nonce):
            return False
        self.db.execute(nonces.delete().where(nonces.c.nonce < now_ms() * 10**6 - NONCE_MEMORY_NS))
        self._insert(nonces, hotkey=hotkey, nonce=nonce)
        return True
