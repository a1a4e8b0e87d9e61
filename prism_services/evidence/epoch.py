"""Replays an epoch's payout from the public API alone. It is `prism verify --api`.

It needs no store, and believes nothing that the API says unless `Findings.on_trust` lists it. The
first link that does not hold raises BrokenLink.
"""

import hashlib
import json
from collections.abc import Callable, Collection
from dataclasses import dataclass

from pydantic import BaseModel

from prism_core.emission.credit import best_rows, front_rows, leaf_value
from prism_core.epoch_record import ORDER_SHOWN, EpochRecord, SignedRecord
from prism_core.errors import PrismError, Refusal
from prism_core.evidence import Hex32
from prism_core.leaves import verify_leaf
from prism_core.outcome import describe
from prism_core.signed import RECORD_CONTEXT, canonical, digest_of, is_signed_by
from prism_core.weights import seal
from prism_services.evidence.entry import Context, RetiredText, check_entry
from prism_services.evidence.links import (
    BrokenLink,
    Fetch,
    Findings,
    blaming,
    fetch_json,
    fetch_model,
    served,
)

ROUNDS_A_PAGE, MAX_PAGES = 500, 100
ALWAYS_ON_TRUST = (
    "That the hotkeys and uids are the chain's, that each entry is its hotkey's, and that none was "
    "left out of the field.",
    "That the operator's compute trained each verified model from its ZIP, and that the answers "
    "are that model's. No model is run here.",
    "The answer keys and their corrections, the reviewer's verdicts, and that each commitment was "
    "published in time.",
)


class _Status(BaseModel):
    public_key: Hex32


class _Latest(BaseModel):
    epoch: int | None
    revision: int
    merkle_root: str


class _Round(BaseModel):
    number: int
    commitment: Hex32
    seed: Hex32 | None


class _Rounds(BaseModel):
    rounds: list[_Round]


@dataclass(frozen=True, kw_only=True)
class ReplayedEpoch:
    record: EpochRecord
    regraded: int
    found: Findings

    @property
    def paid(self) -> dict[str, int]:
        """The value of each leaf above zero, by its hotkey."""
        values = {leaf.hotkey: leaf_value(leaf.outcome) for leaf in self.record.leaves}
        return {hotkey: value for hotkey, value in values.items() if value}


def verify_epoch(
    fetch: Fetch,
    number: int | None,
    *,
    keys: Collection[str] = (),
    progress: Callable[[str], None] = lambda _: None,
) -> ReplayedEpoch:
    """Checks an epoch, by default the newest sealed one, under any of the operator's `keys`.

    The payout is proved only if `found.waiting` is empty.
    """
    found = Findings()
    progress("reading the epoch's record")
    latest = fetch_model(fetch, "/v1/weights/latest", _Latest)
    if (number := latest.epoch if number is None else number) is None:
        raise PrismError("no epoch has been sealed yet")
    if not keys:
        keys = [key := fetch_model(fetch, "/v1/status", _Status).public_key]
        found.trust(f"That {key} is the operator's key, as the API says. Name it with --key.")
    signed = _signed_record(fetch, found, keys, number)
    record = signed.record
    context = Context(
        fetch=fetch,
        found=found,
        record=record,
        keys=keys,
        commitments=_commitments(fetch, found, record),
        retired=_retired_text(fetch, found, record),
    )
    regraded = 0
    for at, entry in enumerate(record.entries, 1):
        progress(f"regrading entry {at} of {len(record.entries)}")
        regraded += check_entry(context, entry)
    progress("computing the order and the leaves")
    _check_previous(fetch, found, keys, record)
    with blaming("leaves", "the record"):
        _check_pay(found, signed)
    progress("checking the leaves' signatures")
    with blaming("seal", "the record"):
        _check_seal(found, record, latest)
    if record.terms.owner_arch_credit_bps:
        found.trust("Which architecture each entry has, and who owns it.")
    found.on_trust += ALWAYS_ON_TRUST
    return ReplayedEpoch(record=record, regraded=regraded, found=found)


def _signed_record(
    fetch: Fetch, found: Findings, keys: Collection[str], number: int, revision: int | None = None
) -> SignedRecord:
    query = "" if revision is None else f"?revision={revision}"
    document = fetch_json(fetch, f"/v1/epochs/{number}/record{query}")
    what = f"the record of epoch {number}"
    with blaming("record", what):
        signed, data = SignedRecord.model_validate(document), canonical(document["record"])
    record, signature = signed.record, bytes.fromhex(signed.signature)
    why = f"{what} names the key {record.public_key}. If that was the operator's, add it with --key"
    found.require("key", record.public_key in keys, why)
    is_signed = is_signed_by(record.public_key, data, signature, RECORD_CONTEXT)
    found.require("record", is_signed, f"{what} does not have its key's signature")
    is_asked = record.epoch == number and revision in (None, record.revision)
    found.require("record", is_asked, f"another record was served as {what}")
    ids = {entry.submission_id for entry in record.entries}
    is_sound = len(ids) == len(record.entries)
    is_sound &= all(entry.hotkey in record.uids for entry in record.entries)
    found.require("record", is_sound, f"{what} has an entry twice, or one that has no uid")
    return signed


def _commitments(fetch: Fetch, found: Findings, record: EpochRecord) -> dict[int, str]:
    """Returns the published commitments, back to the oldest round that the record names."""
    named = [entry.grounds.launch_round for entry in record.entries if entry.grounds]
    oldest = min((each.number for each in (*named, record.round) if each), default=None)
    rounds: dict[int, _Round] = {}
    for offset in range(0, MAX_PAGES * ROUNDS_A_PAGE, ROUNDS_A_PAGE):
        path = f"/v1/rounds?limit={ROUNDS_A_PAGE}&offset={offset}"
        page = fetch_model(fetch, path, _Rounds).rounds
        rounds |= {each.number: each for each in page[:ROUNDS_A_PAGE]}
        if oldest is None or oldest in rounds or len(page) < ROUNDS_A_PAGE:
            break
    if (ours := record.round) is not None:
        listed, name = rounds.get(ours.number), f"round {ours.number}"
        is_listed = listed and listed.commitment == ours.commitment
        found.require(
            "round", is_listed, f"{name} is listed with another commitment, or not at all"
        )
        if listed and listed.seed:
            opens = hashlib.sha256(bytes.fromhex(listed.seed)).hexdigest() == ours.commitment
            found.require("round", opens, f"the seed of {name} fails its commitment")
        else:
            found.note(f"The epoch's own {name} is not revealed yet, so its seed was not checked.")
    return {number: each.commitment for number, each in rounds.items()}


def _retired_text(fetch: Fetch, found: Findings, record: EpochRecord) -> RetiredText | None:
    if all(entry.sealed_loss is None for entry in record.entries):
        return None
    if (sha256 := record.sealed_text_sha256) is None:
        raise BrokenLink("sealed loss", "the record has sealed losses, but names no sealed text")
    with served("sealed loss", f"the sealed text {sha256}"):
        try:
            text = fetch_model(fetch, f"/v1/sealed-texts/{sha256}", RetiredText)
        except Refusal as refusal:
            if refusal.code != "sealed":
                raise
            found.trust(f"Each sealed loss, until the sealed text {sha256} is retired.")
            return None
    has_hash = hashlib.sha256(json.dumps(text.texts).encode()).hexdigest() == sha256
    found.require("sealed loss", has_hash, "the retired text does not have the record's hash")
    found.trust("Each model's loss on each retired document. Its checkpoint can measure that.")
    return text


def _check_previous(
    fetch: Fetch, found: Findings, keys: Collection[str], record: EpochRecord
) -> None:
    """Under `sig`, compares the standing that the epoch began with and the last epoch's."""
    if record.terms.emission_mode != "sig":
        return
    found.trust("Which epoch came before this one, the time of each, and whether a re-run fell.")
    if (previous := record.previous) is None:
        return
    found.require("standing", previous.epoch < record.epoch, "its previous epoch is not earlier")
    with served("standing", f"the record of epoch {previous.epoch}"):
        try:
            before = _signed_record(fetch, found, keys, previous.epoch, previous.revision).record
        except Refusal as refusal:
            if refusal.code not in ("no_record", "not_sealed"):
                raise
            found.trust(f"The standing after epoch {previous.epoch}, which has no record.")
            return
    why = f"the epoch began with another standing than epoch {previous.epoch} ended with"
    found.require("standing", before.standing == previous.standing, why)


def _check_pay(found: Findings, signed: SignedRecord) -> None:
    record, margin = signed.record, signed.record.terms.loss_margin
    order = [row.submission_id for row in best_rows(record.rows(), margin).values()]
    why = "the scores and sealed losses give another order of pay than the record's"
    found.require("order", order[:ORDER_SHOWN] == record.order, why)

    if record.terms.emission_mode == "sig":
        front = {row.submission_id for row in front_rows(record.rows(), margin)}
        are_there = all(entry.slices for entry in record.entries if entry.submission_id in front)
        found.require("paired losses", are_there, "an entry within the margin has none on record")
    for sha256, content in signed.measurements.items():
        why = "a slice's losses do not have their digest"
        found.require("paired losses", digest_of(content) == sha256, why)
    slices = (each for entry in record.entries for each in entry.slices)
    if secret := sorted({each.round for each in slices if each.sha256 not in signed.measurements}):
        found.wait(f"the losses of round {secret[-1]} are not revealed yet", "the leaves' values")
        return

    emission = record.emission(signed.measurements)
    why = "the rule gives another champion or other shares than the record's"
    found.require("standing", emission.standing == record.standing, why)
    hotkeys = [leaf.hotkey for leaf in record.leaves]
    found.require("leaves", hotkeys == [*emission.outcomes], "not every hotkey has just one leaf")
    for leaf in record.leaves:
        owed, given = describe(emission.outcomes[leaf.hotkey]), describe(leaf.outcome)
        why = f"the rule gives hotkey {leaf.hotkey[:12]} {owed}, and its leaf says {given}"
        found.require("leaves", owed == given, why)


def _check_seal(found: Findings, record: EpochRecord, latest: _Latest) -> None:
    leaves = [leaf.in_epoch(record.epoch) for leaf in record.leaves]
    for leaf in leaves:
        why = f"the leaf of hotkey {leaf.hotkey[:12]} does not have the operator's signature"
        found.require("leaf signatures", verify_leaf(record.public_key, leaf), why)
    sealed = seal(leaves, record.uids)
    holds = (sealed.merkle_root, sealed.final_vector) == (record.merkle_root, record.final_vector)
    found.require("seal", holds, "the leaves give another Merkle root or other weights")
    if (latest.epoch, latest.revision) == (record.epoch, record.revision):
        why = "/v1/weights/latest has another Merkle root"
        found.require("seal", latest.merkle_root == record.merkle_root, why)
