"""The chain: which epoch it is, and who is registered."""

from typing import Protocol

from prism_core.metagraph import Metagraph, Participant


class Chain(Protocol):
    """Every method raises OperatorFault when the chain cannot be read."""

    def epoch(self) -> int:
        """The current epoch's number, which costs less to read than its participants."""
        ...

    def metagraph(self) -> Metagraph:
        """The current epoch, with the participants that it began with."""
        ...

    def welcome(self, hotkey: str) -> Participant | None:
        """Register a hotkey, if this chain takes all comers."""
        ...
