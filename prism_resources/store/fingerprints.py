"""Fingerprints."""

from prism_resources.store.rows import Tables


class Fingerprints(Tables):
    pass
