"""Who takes part in an epoch."""

from prism_core.record import Record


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
