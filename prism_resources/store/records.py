"""Stores the signed record of each revision of an epoch, and reads what goes into one.

Most of a record is that of the epoch before, so a row holds only its head. The terms and the field
are *parts*, which are stored once under their hashes. The field is cut where a submission's id
says, so a new or rescored entry changes one piece of it. The uids and the leaves are the epoch's
own rows, and a revision keeps just the leaves that it replaced.

If only an open epoch's standing changes, the record of its revision is made again. Backups hold
the records, and `prism switch` puts them aside with their epochs.
"""

import hashlib
import json
import zlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from prism_core.epoch_record import RecordedLeaf
from prism_core.leaves import Leaf
from prism_core.lifecycle import Status
from prism_core.metagraph import Metagraph
from prism_core.signed import canonical
from prism_core.submission import Json
from prism_resources.store.epochs import Epochs
from prism_resources.store.rows import Row, Tables
from prism_resources.store.runs import IS_LATEST
from prism_resources.store.schema import (
    epoch_records,
    epochs,
    paid_runs,
    record_parts,
    run_metrics,
    runs,
    scores,
    submissions,
    verdicts,
)
from prism_resources.store.scores import SCALE_COLUMNS
from prism_resources.store.submissions import IS_CURRENT_SCORE


@dataclass(frozen=True, kw_only=True)
class PackedRecord:
    """A record that is ready to store, so that no hashing or compressing needs the write lock."""

    epoch: int
    revision: int
    head: str
    signature: bytes
    parts: dict[str, bytes]
    """Those that the store lacked."""


class Records(Tables):
    def pack(self, record: Json, signature: bytes, measurements: Iterable[object]) -> PackedRecord:
        parts: dict[str, bytes] = {}

        def part(document: object) -> str:
            data = canonical(document)
            parts[sha256 := hashlib.sha256(data).hexdigest()] = data
            return sha256

        pieces: list[list[Json]] = [[]]
        for entry in record["entries"]:
            pieces[-1].append(entry)
            if entry["submission_id"].endswith("0"):
                pieces.append([])
        head = {name: value for name, value in record.items() if name not in ("uids", "leaves")}
        head |= {"terms": part(record["terms"]), "entries": part([*map(part, pieces)])}
        for each in measurements:
            part(each)
        return PackedRecord(
            epoch=record["epoch"],
            revision=record["revision"],
            head=canonical(head).decode(),
            signature=signature,
            parts={sha256: zlib.compress(parts[sha256]) for sha256 in self._lacking(parts)},
        )

    def save(self, packed: PackedRecord, replaced: Sequence[Leaf]) -> None:
        """Stores a record, with the leaves of earlier revisions that its own have replaced."""
        new = self._lacking(packed.parts)
        if rows := [{"sha256": sha256, "content": packed.parts[sha256]} for sha256 in new]:
            self.db.execute(record_parts.insert(), rows)
        key = {"epoch": packed.epoch, "revision": packed.revision}
        signed = {"head": packed.head, "signature": packed.signature}
        if not self.db.execute(epoch_records.update().filter_by(**key).values(signed)).rowcount:
            earlier = [RecordedLeaf.of(leaf).model_dump(mode="json") for leaf in replaced]
            self._insert(epoch_records, **key, **signed, replaced=earlier)

    def find(self, epoch: int, revision: int) -> tuple[Json, bytes] | None:
        """Returns a record as it was signed, and its signature."""
        query = epoch_records.select().filter_by(epoch=epoch)
        query = query.where(epoch_records.c.revision >= revision)
        rows = self.db.execute(query.order_by(epoch_records.c.revision.desc())).all()
        if not rows or rows[-1].revision != revision:
            return None
        now = (RecordedLeaf.of(leaf) for leaf in Epochs(self.db).leaves(epoch))
        leaves = {leaf.hotkey: leaf.model_dump(mode="json") for leaf in now}
        for later in rows[:-1]:
            leaves |= {leaf["hotkey"]: leaf for leaf in later.replaced}
        head = json.loads(rows[-1].head)
        shared = self.parts([head["terms"], head["entries"]])
        pieces = self.parts(names := shared[head["entries"]])
        metagraph = self._value(sa.select(epochs.c.metagraph).filter_by(epoch=epoch))
        return head | {
            "terms": shared[head["terms"]],
            "entries": [entry for name in names for entry in pieces[name]],
            "uids": Metagraph.model_validate(metagraph).uids,
            "leaves": list(leaves.values()),
        }, bytes(rows[-1].signature)

    def parts(self, hashes: Collection[str]) -> dict[str, Any]:
        rows = self.db.execute(record_parts.select().where(record_parts.c.sha256.in_(hashes)))
        return {row.sha256: json.loads(zlib.decompress(row.content)) for row in rows}

    def mark_paid(self, run_ids: Collection[int]) -> None:
        known = self.db.scalars(sa.select(paid_runs).where(paid_runs.c.run_id.in_(run_ids)))
        if new := set(run_ids) - set(known):
            self.db.execute(paid_runs.insert(), [{"run_id": run_id} for run_id in new])

    def was_paid(self, run_id: int) -> bool:
        return self._exists(paid_runs.c.run_id == run_id)

    def score_ids(self) -> dict[str, int]:
        """Returns the id of each scored submission's score."""
        row = submissions.c
        query = sa.select(row.id, row.score_id).where(row.score_id.is_not(None))
        return dict(self.db.execute(query).all())

    def behind(self, score_ids: Collection[int]) -> Sequence[Row]:
        """Returns each score's stamps, labels and scale, with any graded run that it rests on."""
        is_its_run = sa.and_(
            runs.c.submission_id == submissions.c.id,
            IS_LATEST,
            runs.c.state == "harvested",
            submissions.c.status == Status.TERMINATED,
        )
        judges_run = (verdicts.c.submission_id == submissions.c.id) & (
            verdicts.c.run_id == runs.c.id
        )
        metrics = run_metrics.c.metrics
        # Quoted into the statement, as SQLite takes only so many parameters.
        ids = sa.bindparam("ids", [*score_ids], sa.Integer(), expanding=True, literal_execute=True)
        query = (
            sa.select(
                *submissions.c["score_id", "profile", "competition_id"],
                scores.c.labels,
                scores.c.sealed_loss,
                *SCALE_COLUMNS,
                runs.c.id.label("run_id"),
                *runs.c["launch_round", "round"],
                verdicts.c.verdict["verdict"].as_string().label("verdict"),
                *(metrics[n].as_string().label(n) for n in ("manifest_sha256", "replay_digest")),
                *(metrics[n].as_integer().label(n) for n in ("grader_version", "corrections_id")),
            )
            .join_from(submissions, scores, IS_CURRENT_SCORE)
            .outerjoin(runs, is_its_run)
            .outerjoin(run_metrics, run_metrics.c.run_id == runs.c.id)
            .outerjoin(verdicts, judges_run)
            .where(scores.c.id.in_(ids))
        )
        return self.db.execute(query).all()

    def _lacking(self, hashes: Collection[str]) -> set[str]:
        stored = sa.select(record_parts.c.sha256).where(record_parts.c.sha256.in_(list(hashes)))
        return set(hashes) - set(self.db.scalars(stored))
