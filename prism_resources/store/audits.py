"""Audits."""

from prism_resources.store.rows import Tables


class Audits(Tables):
    pass
