"""Stores the terms that the competition is run under."""

from dataclasses import dataclass

from prism_core.submission import Json
from prism_resources.clock import now_ms
from prism_resources.store.rows import Tables
from prism_resources.store.schema import terms


@dataclass(frozen=True, kw_only=True)
class Terms:
    id: int
    document: Json
    """The profile, chain, netuid, tier and recipe terms, by name."""
    rule: str
    """The name of the rule that scores are made under. A rescoring changes it."""
    adopted_at_ms: int


class TermsInForce(Tables):
    def get(self) -> Terms | None:
        row = self.db.execute(terms.select().order_by(terms.c.id.desc()).limit(1)).first()
        return None if row is None else Terms(**row._asdict())

    def adopt(self, document: Json, rule: str) -> Terms:
        insert = terms.insert().values(document=document, rule=rule, adopted_at_ms=now_ms())
        return Terms(**self.db.execute(insert.returning(terms)).one()._asdict())

    def amend(self, **columns: Json | str) -> None:
        """Changes the terms in force in a way that leaves the runs made under them comparable."""
        if current := self.get():
            self._update(terms.c.id, current.id, **columns)
