"""Writes down all that the emission rule read for one revision of an epoch, and signs it."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from prism_core.emission import Emission, ScoreRow
from prism_core.emission.credit import best_rows, front_rows, leaf_value
from prism_core.epoch_record import (
    ORDER_SHOWN,
    Commitment,
    Entry,
    EpochRecord,
    Grounds,
    PayTerms,
    Previous,
    RecordedLeaf,
    Slice,
    paired_values,
)
from prism_core.leaves import Leaf
from prism_core.rounds import Round
from prism_core.signed import RECORD_CONTEXT, canonical, digest_of, sign_bytes
from prism_core.submission import Json
from prism_core.weights import seal
from prism_resources.deployment import Deployment
from prism_resources.settings import Settings
from prism_resources.store import Transaction
from prism_resources.store.epochs import Epoch
from prism_resources.store.records import PackedRecord
from prism_services.emission.contenders import slice_id
from prism_services.foundations.rules import anchor_set


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """What the store gave the emission rule, besides the epoch itself."""

    rows: list[ScoreRow]
    """Only those of the epoch's hotkeys, as the rule drops the others."""
    arch_owners: Mapping[str, str]
    before: Epoch | None


@dataclass(frozen=True)
class Recorded:
    packed: PackedRecord
    paid_runs: list[int]


class Recorder:
    """Makes the records of one epoch's drafts. A score's grounds are read once for all of them."""

    def __init__(self, deployment: Deployment) -> None:
        self._settings, self._keypair = deployment.settings, deployment.signing_key
        self._known: dict[int, Json] = {}

    def record(
        self,
        tx: Transaction,
        epoch: Epoch,
        revision: int,
        inputs: Inputs,
        emission: Emission,
        leaves: Sequence[Leaf],
    ) -> Recorded:
        """Returns the record. `tx` must be the transaction that the inputs were read in."""
        margin, before, uids = self._settings.loss_margin, inputs.before, epoch.metagraph.uids
        measurements: list[object] = []
        slices = _readable_slices(tx, inputs, margin, measurements)
        entries = {
            row.submission_id: Entry(
                **Entry.fields_of(row.hotkey, row.outcome),
                **stored,
                submission_id=row.submission_id,
                payable=row.weight_eligible,
                arch_id=row.arch_id,
                arch_owner=inputs.arch_owners.get(row.arch_id or ""),
                axes=dict(row.axes),
                regressed=row.regressed,
                slices=slices.get(row.submission_id, []),
            )
            for row, stored in zip(inputs.rows, self._behind(tx, inputs.rows), strict=True)
        }
        best = [entries[row.submission_id] for row in best_rows(inputs.rows, margin).values()]
        round, sealed = tx.rounds.of_epoch(epoch.number), seal(leaves, uids)
        record = EpochRecord(
            format=1,
            epoch=epoch.number,
            revision=revision,
            public_key=self._keypair.hotkey,
            observed_at_ms=epoch.observed_at_ms,
            round=_commitment(round) if round else None,
            sealed_text_sha256=next((text.sha256 for text in tx.sealed.unretired()), None),
            terms=_terms(self._settings, tx, entries.values()),
            uids=uids,
            previous=Previous(
                epoch=before.number, revision=before.revision, standing=before.standing
            )
            if before
            else None,
            entries=list(entries.values()),
            order=[entry.submission_id for entry in best[:ORDER_SHOWN]],
            standing=emission.standing,
            leaves=[RecordedLeaf.of(leaf) for leaf in sorted(leaves, key=lambda leaf: leaf.hotkey)],
            merkle_root=sealed.merkle_root,
            final_vector=sealed.final_vector,
        ).model_dump(mode="json")
        signature = sign_bytes(self._keypair, canonical(record), RECORD_CONTEXT)
        paid = (entry for entry in best if leaf_value(emission.outcomes[entry.hotkey]))
        return Recorded(
            tx.records.pack(record, signature, measurements),
            [entry.grounds.run_id for entry in paid if entry.grounds],
        )

    def _behind(self, tx: Transaction, rows: Sequence[ScoreRow]) -> list[Json]:
        """Returns, for each row, the fields of its entry that the store keeps with its score."""
        current = tx.records.score_ids()
        ids = [current[row.submission_id] for row in rows]
        commitment = functools.cache(lambda number: _commitment(tx.rounds.get(number)))
        for row in tx.records.behind(set(ids) - self._known.keys()):
            found = row._asdict()
            grounds = None
            if row.replay_digest and row.verdict and row.round is not None:
                found["launch_round"] = commitment(row.launch_round)
                found["exam_round"] = commitment(row.round)
                grounds = Grounds(**{name: found[name] for name in Grounds.model_fields})
            own = ("profile", "competition_id", "labels", "sealed_loss")
            self._known[row.score_id] = {name: found[name] for name in own} | {"grounds": grounds}
        return [self._known[id] for id in ids]


def _commitment(round: Round) -> Commitment:
    return Commitment(number=round.number, commitment=round.commitment)


def _terms(settings: Settings, tx: Transaction, entries: Collection[Entry]) -> PayTerms:
    terms, rules = tx.terms.get(), settings.pay_rules
    versions = {entry.grounds.anchor_version for entry in entries if entry.grounds}
    return PayTerms(
        emission_mode=settings.emission_mode,
        loss_margin=settings.loss_margin,
        owner_arch_credit_bps=settings.owner_arch_credit_bps,
        pay_unattested=rules.pays_unattested,
        profile=rules.profile,
        competition_id=rules.competition_id,
        scoring_rule=terms.rule if terms else None,
        recipe=terms.document if terms else {},
        anchor_sets={str(v): anchor_set(tx, v).content.decode() for v in versions if v is not None},
    )


def _readable_slices(
    tx: Transaction, inputs: Inputs, margin: float, measurements: list[object]
) -> dict[str, list[Slice]]:
    """Returns the slices that the paired test could read, and adds each one's content to the list.

    It reads the own slice of each row within the margin, and the champion's re-runs on those.
    """
    standing = inputs.before.standing if inputs.before else None
    champion = standing.champion if standing else None
    front = {row.submission_id: row.own_slice for row in front_rows(inputs.rows, margin)}
    found: dict[str, list[Slice]] = {}
    for row in inputs.rows:
        if not row.measurements or not (row.submission_id in front or row.hotkey == champion):
            continue
        wanted = {row.own_slice, *(front.values() if row.hotkey == champion else ())}
        origins = _origins(tx, row.submission_id)
        for id in filter(wanted.__contains__, row.measurements):
            content = paired_values(row.measurements[id])
            measurements.append(content)
            named = Slice(**origins[id], sha256=digest_of(content))
            found.setdefault(row.submission_id, []).append(named)
    return found


def _origins(tx: Transaction, submission_id: str) -> dict[str, Json]:
    """Returns where each of a submission's measurements comes from, by its secret slice id."""
    run = tx.runs.latest(submission_id)
    drawn = [(run.round, run.pack_digest, False)] if run else []
    drawn += [
        (rerun.round, rerun.pack_digest, True)
        for rerun in tx.reruns.of(submission_id)
        if rerun.metrics is not None
    ]
    return {
        slice_id(tx, round, pack): {"round": round, "pack_digest": pack, "is_rerun": is_rerun}
        for round, pack, is_rerun in drawn
        if round and pack
    }
