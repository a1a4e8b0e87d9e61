"""Stands in for the chain in `dev`, with a file of registrations and epochs that pass by time."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel

from prism_core.metagraph import Metagraph, Participant
from prism_resources.files import write_file


class _State(BaseModel):
    format: int = 1
    epoch: int = 0
    epoch_began_s: float
    pinned: list[Participant]
    registered: list[Participant]
    next_uid: int = 1

    def begin_next_epoch(self) -> None:
        self.epoch += 1
        self.epoch_began_s = time.time()
        self.pinned = self.registered


class LocalChain:
    """A chain in a file. As on the real chain, a new hotkey takes part from the next epoch."""

    def __init__(
        self, path: Path, *, owner: str, epoch_seconds: float, open_registration: bool
    ) -> None:
        self._path = path
        self._owner = Participant(uid=0, hotkey=owner)
        self._epoch_seconds = epoch_seconds
        self._open_registration = open_registration

    def epoch(self) -> int:
        with self._state() as state:
            return state.epoch

    def metagraph(self) -> Metagraph:
        with self._state() as state:
            return Metagraph(epoch=state.epoch, block=state.epoch, participants=state.pinned)

    def welcome(self, hotkey: str) -> Participant | None:
        return self.register(hotkey) if self._open_registration else None

    def register(self, hotkey: str) -> Participant:
        with self._state() as state:
            known = next((each for each in state.registered if each.hotkey == hotkey), None)
            if known is None:
                known = Participant(uid=state.next_uid, hotkey=hotkey)
                state.registered = [*state.registered, known]
                state.next_uid += 1
            return known

    def deregister(self, hotkey: str) -> None:
        with self._state() as state:
            state.registered = [each for each in state.registered if each.hotkey != hotkey]

    def advance(self) -> None:
        """Ends the current epoch now."""
        with self._state() as state:
            state.begin_next_epoch()

    @contextlib.contextmanager
    def _state(self) -> Iterator[_State]:
        with FileLock(self._path.with_suffix(".lock")):
            before = self._path.read_text() if self._path.exists() else None
            if before is None:
                founders = [self._owner]
                state = _State(epoch_began_s=time.time(), pinned=founders, registered=founders)
            else:
                state = _State.model_validate_json(before)
            if time.time() - state.epoch_began_s >= self._epoch_seconds:
                state.begin_next_epoch()
            yield state
            if (after := state.model_dump_json()) != before:
                write_file(self._path, after.encode())
