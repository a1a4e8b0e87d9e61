"""A lease that lasts as long as its process works."""

import contextlib
import secrets
import threading
from collections.abc import Iterator

from prism_core.errors import OperatorFault
from prism_resources.store.database import Store


@contextlib.contextmanager
def keeping_lease(store: Store, name: str, *, seconds: float) -> Iterator[None]:
    """It marks something as alive and keeps nobody out. It lapses `seconds` after the block."""
    holder, ended = secrets.token_hex(8), threading.Event()

    def renew() -> None:
        with contextlib.suppress(OperatorFault), store.write() as tx:
            if not tx.leases.renew(name, holder, seconds=seconds):
                tx.leases.take(name, holder, seconds=seconds)

    def keep() -> None:
        while not ended.wait(seconds / 6):
            renew()

    renew()
    keeper = threading.Thread(target=keep, daemon=True)
    keeper.start()
    try:
        yield
    finally:
        ended.set()
        keeper.join()
