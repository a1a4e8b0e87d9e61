"""Copies the store into the lake. A run's items are written when it is graded."""

from prism_resources.platform import Platform
from prism_resources.store import exports


def publish(platform: Platform) -> dict[str, int]:
    """Rewrite each view from one snapshot of the store, and return its number of rows."""
    with platform.lock("lake"), platform.store.read() as tx:
        return {
            view: platform.lake.write(view, rows)
            for view, rows in exports.views(tx.connection).items()
        }


def watermark(platform: Platform) -> str:
    with platform.store.read() as tx:
        return exports.watermark(tx.connection)
