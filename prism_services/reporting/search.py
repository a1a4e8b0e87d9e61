"""Finds submissions by what a person has at hand: the start of an id or a hotkey, or a label."""

import re

import base58

from prism_core.hotkeys import to_ss58
from prism_core.submission import Submission
from prism_resources.store import Transaction
from prism_resources.store.browsing import Browsing

ADDRESS_START = re.compile("(5[1-9A-HJ-NP-Za-km-z]{3,47})(?:….*)?")
"""The start of an SS58 address, alone or as the pages abbreviate it."""
LOWEST_ADDRESS = to_ss58("00" * 32)
HIGHEST_ADDRESS = to_ss58("ff" * 32)


def search(tx: Transaction, text: str, *, limit: int, offset: int = 0) -> list[Submission]:
    """Returns a page of the matching submissions, newest first."""
    return Browsing(tx.connection).search(text, _hotkeys(text), limit=limit, offset=offset)


def with_id(tx: Transaction, prefix: str, limit: int) -> list[Submission]:
    """Returns the submissions that a whole or shortened id may mean."""
    return Browsing(tx.connection).by_id_prefix(prefix, limit)


def _hotkeys(text: str) -> tuple[str, str] | None:
    """Returns the lowest and the highest hotkey whose address starts so.

    Base 58 keeps the order of the bytes, so the addresses with one start are one range of keys.
    """
    if not (start := ADDRESS_START.fullmatch(text)):
        return None
    low = max(start[1].ljust(len(LOWEST_ADDRESS), "1"), LOWEST_ADDRESS)
    high = min(start[1].ljust(len(LOWEST_ADDRESS), "z"), HIGHEST_ADDRESS)
    if low > high:
        return None
    return base58.b58decode(low)[1:33].hex(), base58.b58decode(high)[1:33].hex()
