"""Who takes part in an epoch."""

from prism_core.record import Record

BURN_UID = 0
"""Weight that goes to this uid is destroyed."""


class Participant(Record):
    uid: int
    hotkey: str
    coldkey: str | None = None


class Metagraph(Record):
    """An epoch's number and its participants, read from one state of the chain."""

    epoch: int
    block: int
    participants: list[Participant]

    @property
    def uids(self) -> dict[str, int]:
        return {participant.hotkey: participant.uid for participant in self.participants}
