"""Architectures, each with the submission that brought it first."""

import sqlalchemy as sa

from prism_resources.store.rows import Tables
from prism_resources.store.schema import architectures, submissions


class Architectures(Tables):
    def register(self, digest: str, submission_id: str) -> str:
        """Returns the architecture's id. An earlier registration stands."""
        arch_id = f"arch_{digest[:16]}"
        if not self.db.execute(architectures.select().filter_by(arch_id=arch_id)).first():
            row = {"arch_id": arch_id, "digest": digest, "submission_id": submission_id}
            self.db.execute(architectures.insert().values(row))
        return arch_id

    def owners(self) -> dict[str, str]:
        """The owner's hotkey, by architecture."""
        query = sa.select(architectures.c.arch_id, submissions.c.miner_hotkey).join(
            submissions, submissions.c.id == architectures.c.submission_id
        )
        return dict(self.db.execute(query).all())
