"""Stores leases. A lease has one holder at a time, on any machine, and lapses unless renewed."""

from prism_resources.clock import now_ms
from prism_resources.store.rows import Tables
from prism_resources.store.schema import leases


class Leases(Tables):
    def take(self, name: str, holder: str, *, seconds: float) -> bool:
        self.db.execute(leases.delete().where(leases.c.expires_at_ms <= now_ms()))
        if self._exists(leases.c.name == name):
            return False
        self._insert(leases, name=name, holder=holder, expires_at_ms=_expiry_ms(seconds))
        return True

    def renew(self, name: str, holder: str, *, seconds: float) -> bool:
        """Extends the lease. Returns False if the holder has lost it."""
        update = leases.update().filter_by(name=name, holder=holder)
        return self.db.execute(update.values(expires_at_ms=_expiry_ms(seconds))).rowcount > 0

    def is_held(self, name: str) -> bool:
        return self._exists(leases.c.name == name, leases.c.expires_at_ms > now_ms())

    def release(self, name: str, holder: str) -> None:
        self.db.execute(leases.delete().filter_by(name=name, holder=holder))


def _expiry_ms(seconds: float) -> int:
    return now_ms() + round(1000 * seconds)
