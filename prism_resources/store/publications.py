"""Publications."""

from prism_resources.store.rows import Tables


class Publications(Tables):
    pass
