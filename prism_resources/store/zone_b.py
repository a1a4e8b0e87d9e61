"""Zone B."""

from prism_resources.store.rows import Tables


class ZoneB(Tables):
    pass
