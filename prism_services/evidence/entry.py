"""Checks one entry of an epoch's record against its ZIP, its export and its checkpoint's list.

The record says what the score rested on when the leaves were composed. An export's own result is
today's, which a later audit or rescoring may have changed, so only its evidence is used here.
"""

import tempfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from eval_packs.exam.drawing import is_drawn_with
from harness.protocol.layout import CHECKPOINT_INDEX
from harness.protocol.order import Submitted
from harness.protocol.report import CheckpointIndex, StoredFile
from prism_core.emission.credit import leaf_value
from prism_core.epoch_record import Entry, EpochRecord, Grounds, paired_values
from prism_core.errors import Refusal
from prism_core.evidence import Export, Publication
from prism_core.intake import MAX_BODY_BYTES, read_zip
from prism_core.outcome import value_of
from prism_core.ranking import shown_loss
from prism_core.review import Verdict
from prism_core.scoring.anchors import AnchorSet
from prism_core.scoring.final import Rule, Scored
from prism_core.signed import digest_of
from prism_resources import evidence
from prism_services.evidence.folder import AS_FROZEN, EVIDENCE, read_claims, signer_of
from prism_services.evidence.links import (
    MAX_EXPORT_BYTES,
    BrokenLink,
    Fetch,
    Findings,
    blaming,
    fetch_model,
    served,
    unpack_export,
)
from prism_services.evidence.replay import Replay, check_probes, read_harvest, replay
from prism_services.grading.measurements import score_under

CAPS = ("train_flops_cap", "max_params", "train_hours_cap")
"""The recipe's terms that a paid run's order must have."""


class RetiredText(BaseModel):
    texts: list[str]
    losses: dict[str, list[float]]


class CheckpointFiles(BaseModel):
    files: list[StoredFile]


@dataclass(frozen=True, kw_only=True)
class Context:
    """What the checks of all of an epoch's entries share."""

    fetch: Fetch
    found: Findings
    record: EpochRecord
    keys: Collection[str]
    commitments: Mapping[int, str]
    retired: RetiredText | None
    """None while the epoch's sealed text is in use."""

    def fetch_if_revealed(self, path: str, limit: int, what: str) -> bytes | None:
        """Returns a file, or notes that `what` waits for its round and returns None."""
        try:
            return self.fetch(path, limit)
        except Refusal as refusal:
            if refusal.code != "withheld":
                raise
            self.found.wait(str(refusal), what)
            return None


def check_entry(context: Context, entry: Entry) -> bool:
    """Returns whether the entry was regraded. Raises BrokenLink, which names the link at fault."""
    found, terms, labels = context.found, context.record.terms, entry.labels
    name = f"entry {entry.submission_id[:12]}"
    may_be_paid = (
        (entry.profile, entry.competition_id) == (terms.profile, terms.competition_id)
        and (labels.attested or terms.pay_unattested)
        and labels.verified
        and entry.sealed_loss is not None
    )
    wrong = "payable, against" if entry.payable else "not payable, against"
    found.require("eligibility", entry.payable == may_be_paid, f"{name} is {wrong} its labels")
    if (grounds := entry.grounds) is None:
        found.require("evidence", not entry.score, f"{name} has a score, but no graded run")
        found.trust("That entries with no graded run were rightly rejected, or did fail.")
        return False
    path = f"/v1/submissions/{entry.submission_id}/export?run={grounds.run_id}"
    with served("export", f"the export of {name}"):
        if (data := context.fetch_if_revealed(path, MAX_EXPORT_BYTES, name)) is None:
            return False
    with tempfile.TemporaryDirectory(prefix="prism-verify-") as scratch:
        with blaming("export", f"the export of {name}", folder=(root := Path(scratch))):
            unpack_export(data, root)
            claims = read_claims(root)
            signer = signer_of(root, claims)
        published, ours = claims.publication, (entry.submission_id, grounds.run_id)
        found.require("export", signer in context.keys, f"another key signed {name}'s export")
        assert published is not None
        is_ours = (claims.submission_id, published.run_id) == ours
        found.require("export", is_ours, f"the export of {name} is that of another run")
        _Checks(context, entry, grounds, claims, published, root, name).run()
    return True


@dataclass(frozen=True)
class _Checks:
    context: Context
    entry: Entry
    grounds: Grounds
    claims: Export
    published: Publication
    root: Path
    name: str

    @property
    def folder(self) -> Path:
        return self.root / EVIDENCE

    @property
    def found(self) -> Findings:
        return self.context.found

    def run(self) -> None:
        with blaming("evidence", f"the evidence of {self.name}", folder=self.root):
            self._evidence()
            harvest = read_harvest(self.folder)
        with blaming("seed", f"the seeds of {self.name}", folder=self.root):
            self._seeds()
            launched, examined = self.claims.launch_round, self.claims.exam_round
            check_probes(self.folder, harvest.order, launched.opened(), self.entry.submission_id)
            is_drawn = examined and is_drawn_with(harvest.key, examined.opened().derive("exam"))
            self.found.require("seed", is_drawn, f"another seed drew the exam of {self.name}")
        subject = harvest.order.subject
        assert isinstance(subject, Submitted)
        self._zip(subject)
        self._terms(subject)
        with blaming("grades", f"the answers of {self.name}", folder=self.root):
            replayed = self._grades()
        with blaming("score", f"the score of {self.name}", folder=self.root):
            scored = self._score(replayed)
        self._labels(replayed)
        self._sealed_loss()
        self._paired_losses(replayed, scored)
        self._checkpoint(replayed)

    def _evidence(self) -> None:
        manifest, frozen = evidence.check(self.folder), self.published.frozen
        evidence.check_claim(self.folder, manifest, self.claims.manifest_sha256, source="it")
        is_recorded = frozen.sha256 == self.grounds.manifest_sha256
        self.found.require("evidence", is_recorded, f"{self.name} has another manifest on record")
        names = [[file.path for file in each.files] for each in (manifest, frozen)]
        edited = {file.path for file in manifest.files if file not in frozen.files}
        is_whole = names[0] == names[1] and edited.isdisjoint(AS_FROZEN)
        self.found.require("evidence", is_whole, f"{self.name} lacks a file as it was frozen")
        if edited:
            self.found.trust(
                "That only the master's paths were cut out of orders, traces and logs. "
                "The grades and findings are checked whatever was cut."
            )

    def _seeds(self) -> None:
        for recorded, revealed in (
            (self.grounds.launch_round, self.claims.launch_round),
            (self.grounds.exam_round, self.claims.exam_round),
        ):
            opens = revealed and revealed.opened().commitment == recorded.commitment
            listed = self.context.commitments.get(recorded.number) == recorded.commitment
            why = f"the seed of round {recorded.number} for {self.name} fails its commitment"
            self.found.require("seed", opens and listed, why)

    def _zip(self, subject: Submitted) -> None:
        id, what = self.entry.submission_id, f"the ZIP of {self.name}"
        with served("zip", what):
            data = self.context.fetch_if_revealed(f"/v1/submissions/{id}/zip", MAX_BODY_BYTES, what)
        if data is None:
            return
        with blaming("zip", what):
            bundle = read_zip(data)
            named = bundle.pin_id, bundle.entry, bundle.model_config
        self.found.require("zip", bundle.submission_id == id, f"{what} does not hash to its id")
        is_run = named == (subject.base, subject.entry, subject.config)
        self.found.require("zip", is_run, f"{what} names another entry file than its run did")

    def _terms(self, subject: Submitted) -> None:
        recipe = self.context.record.terms.recipe
        for cap in filter(recipe.__contains__, CAPS if self.entry.payable else ()):
            given = getattr(subject.plan, cap)
            why = f"{self.name} ran with a {cap} of {given}, which is not the epoch's"
            self.found.require("terms", given == recipe[cap], why)

    def _grades(self) -> Replay:
        replayed, grounds = self._regraded(self.grounds.corrections_id), self.grounds
        digest, version = replayed.basis.digest, replayed.basis.grader_version
        why = f"{self.name} names grader {grounds.grader_version}, and this PRISM has {version}"
        self.found.require("grades", version == grounds.grader_version, why)
        why = f"the answers of {self.name} grade to {digest}, not {grounds.replay_digest}"
        self.found.require("grades", digest == grounds.replay_digest, why)
        return replayed

    def _regraded(self, list_id: int | None) -> Replay:
        corrections = [] if list_id is None else self.published.corrections[list_id]
        return replay(self.folder, corrections, source="its export")

    def _score(self, replayed: Replay) -> Scored | None:
        entry, grounds = self.entry, self.grounds
        if entry.score is None:
            self.found.trust("That a rescoring rightly left some graded entries with no score.")
            return None
        texts, version = self.context.record.terms.anchor_sets, grounds.anchor_version
        anchors = None if version is None else AnchorSet.parse(texts[str(version)].encode())
        rule = Rule(grounds.scoring_mode, anchors)
        why = f"{self.name} names a version of `{rule.mode}` scoring that this PRISM lacks"
        self.found.require("score", rule.version == grounds.scoring_version, why)
        verdict = Verdict(verdict=grounds.verdict, rationale="", reviewer="")

        def score(graded: Replay) -> Scored:
            id, loss = entry.submission_id, entry.sealed_loss
            return score_under(
                rule, id, graded.metrics, verdict, require_private=False, sealed_loss=loss
            )

        scored = score(replayed)
        why = f"{self.name} earns {value_of(scored.outcome)}, and the record has {entry.score}"
        if scored.outcome != entry.outcome and (newest := grounds.corrections_id):
            for list_id in (None, *(id for id in self.published.corrections if id < newest)):
                if (scored := score(self._regraded(list_id))).outcome == entry.outcome:
                    self.found.note(f"The score of {self.name} is from before its key was mended.")
                    break
        self.found.require("score", scored.outcome == entry.outcome, why)
        return scored

    def _labels(self, replayed: Replay) -> None:
        labels, published = self.entry.labels, self.published
        checked = replayed.metrics["battery"]["mirror_defence"]["contamination_checked"]
        are_earned = (labels.attested, labels.contamination_checked) == (
            replayed.harvest.is_attested,
            checked,
        )
        why = f"the evidence of {self.name} does not give it the labels that it has"
        self.found.require("eligibility", are_earned, why)
        if not (labels.verified and self.entry.score):
            return
        why = f"{self.name} is labelled verified, but its run was on its miner's pod"
        self.found.require("audit", published.payer == "operator", why)
        if published.audit_id is not None:
            audit = next((a for a in published.audits if a.audit_id == published.audit_id), None)
            if audit is None:
                self.found.wait("the round of a claim is not revealed yet", f"{self.name}'s audit")
                return
            holds = audit.passed and not audit.report.findings
            self.found.require("audit", holds, f"{self.name} has a score, but failed its audit")

    def _sealed_loss(self) -> None:
        entry, retired = self.entry, self.context.retired
        if entry.sealed_loss is None or retired is None:
            return
        # The text's own page has the losses of a submission's latest run, and this may be older.
        losses = self.published.sealed_losses.get(self.context.record.sealed_text_sha256 or "", [])
        is_published = not self.published.is_latest or losses == retired.losses.get(
            entry.submission_id
        )
        why = f"the losses of {self.name} on the retired text's documents are not as published"
        self.found.require(
            "sealed loss", is_published and 0 < len(losses) == len(retired.texts), why
        )
        mean = shown_loss(losses)
        why = f"the losses of {self.name} average {mean}, and the record has {entry.sealed_loss}"
        self.found.require("sealed loss", mean == entry.sealed_loss, why)

    def _paired_losses(self, replayed: Replay, scored: Scored | None) -> None:
        entry = self.entry
        if self.context.record.terms.emission_mode != "sig" or not (entry.payable and entry.score):
            return
        composite = scored.composite if scored else None
        groups = composite.groups if composite and composite.status == "scored" else []
        are_earned = entry.axes == {group.group: group.g for group in groups}
        self.found.require("score", are_earned, f"{self.name} has group scores it did not earn")
        metrics = replayed.metrics["battery"]["metrics"]
        own = paired_values({key: metric.get("clusters", {}) for key, metric in metrics.items()})
        ours = self.grounds.exam_round.number, replayed.harvest.key.pack_digest, digest_of(own)
        for each in entry.slices:
            if each.is_rerun:
                self.found.trust("The champion's re-runs, of which no evidence is frozen.")
                continue
            why = f"the losses that {self.name} was compared on are not those of its answers"
            holds = (each.round, each.pack_digest, each.sha256) == ours
            self.found.require("paired losses", holds, why)

    def _checkpoint(self, replayed: Replay) -> None:
        """Compares the list of a paid run's files with the index that its replay digest binds."""
        entry, record = self.entry, self.context.record
        paid = {leaf.hotkey for leaf in record.leaves if leaf_value(leaf.outcome)}
        if entry.submission_id not in record.order or entry.hotkey not in paid:
            return
        path = f"/v1/submissions/{entry.submission_id}/checkpoint?run={self.grounds.run_id}"
        try:
            listed = fetch_model(self.context.fetch, path, CheckpointFiles).files
        except Refusal as refusal:
            if refusal.code == "not_paid":  # a changed order or leaf is then named by its own link
                self.found.wait("the API does not count it as paid", f"{self.name}'s checkpoint")
            elif refusal.code == "pruned":
                self.found.note(f"The checkpoint of {self.name} has been pruned.")
            else:
                why = f"the checkpoint of {self.name} is not served: {refusal}"
                raise BrokenLink("checkpoint", why) from None
            return
        index = CheckpointIndex.read(self.folder / CHECKPOINT_INDEX)
        frozen = {file.name: file.sha256 for file in (*index.shards, index.tokenizer_file)}
        frozen[CHECKPOINT_INDEX] = replayed.harvest.checkpoint_sha256
        holds = {file.name: file.sha256 for file in listed} == frozen
        self.found.require("checkpoint", holds, f"{self.name} offers other weights than it froze")
