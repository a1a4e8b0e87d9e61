"""What each hotkey has spent: its one slot, and the nonces of its signed requests."""

from prism_core.lifecycle import Slot, SlotState
from prism_resources.clock import now_ms
from prism_resources.store.rows import Tables
from prism_resources.store.schema import nonces, slots

NONCE_MEMORY_NS = 7 * 24 * 3600 * 10**9
"""Far longer than any signature stays fresh."""


class Slots(Tables):
    def get(self, hotkey: str) -> Slot:
        row = self.db.execute(slots.select().where(slots.c.hotkey == hotkey)).first()
        return (
            Slot() if row is None else Slot(SlotState(row.state), row.submission_id, row.since_ms)
        )

    def claim(self, hotkey: str, submission_id: str) -> None:
        self.reopen(hotkey)
        self.db.execute(
            slots.insert().values(
                hotkey=hotkey,
                state=SlotState.REGISTERED,
                submission_id=submission_id,
                since_ms=now_ms(),
            )
        )

    def settle(self, submission_id: str, state: SlotState) -> None:
        """Set the state of the slot that this submission holds, if it still holds one."""
        self.db.execute(
            slots.update()
            .where(slots.c.submission_id == submission_id)
            .values(state=state, since_ms=now_ms())
        )

    def reopen(self, hotkey: str) -> None:
        self.db.execute(slots.delete().where(slots.c.hotkey == hotkey))

    def spend_nonce(self, hotkey: str, nonce: int) -> bool:
        """False if it was spent before."""
        same = nonces.select().where(nonces.c.hotkey == hotkey, nonces.c.nonce == nonce)
        if self.db.execute(same).first():
            return False
        self.db.execute(nonces.delete().where(nonces.c.nonce < now_ms() * 10**6 - NONCE_MEMORY_NS))
        self.db.execute(nonces.insert().values(hotkey=hotkey, nonce=nonce))
        return True
