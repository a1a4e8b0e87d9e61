"""Leases: a right that one holder has at a time, on any machine, and that lapses if unrenewed."""

from prism_resources.clock import now_ms
from prism_resources.store.rows import Tables
from prism_resources.store.schema import leases


class Leases(Tables):
    def take(self, name: str, holder: str, *, seconds: float) -> bool:
        self.db.execute(leases.delete().where(leases.c.expires_at_ms <= now_ms()))
        if self.db.execute(leases.select().filter_by(name=name)).first():
            return False
        row = {"name": name, "holder": holder, "expires_at_ms": _expiry_ms(seconds)}
        self.db.execute(leases.insert().values(row))
        return True

    def renew(self, name: str, holder: str, *, seconds: float) -> bool:
        """False if anyone else has had the lease since."""
        update = leases.update().filter_by(name=name, holder=holder)
        return self.db.execute(update.values(expires_at_ms=_expiry_ms(seconds))).rowcount > 0

    def is_held(self, name: str) -> bool:
        held = leases.select().filter_by(name=name).where(leases.c.expires_at_ms > now_ms())
        return self.db.execute(held).first() is not None

    def release(self, name: str, holder: str) -> None:
        self.db.execute(leases.delete().filter_by(name=name, holder=holder))


def _expiry_ms(seconds: float) -> int:
    return now_ms() + round(1000 * seconds)
