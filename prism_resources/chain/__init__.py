"""Reads the chain: which epoch it is, and who is registered.

`Chain`, below, is the interface. `subtensor.py` is the real chain, and `local.py` stands in.
"""

from typing import Protocol

from prism_core.metagraph import Metagraph, Participant


class Chain(Protocol):
    """Every method raises OperatorFault when the chain cannot be read."""

    def epoch(self) -> int:
        """Returns the current epoch's number, which costs less to read than its participants."""

    def metagraph(self) -> Metagraph:
        """Returns the current epoch, with the participants that it began with."""

    def welcome(self, hotkey: str) -> Participant | None:
        """Registers a hotkey if this chain has open registration, or else returns None."""
