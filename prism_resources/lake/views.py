"""The views that analysts rely on. Columns may be added; none is renamed, retyped or removed."""

import hashlib
from typing import NamedTuple

import pyarrow as pa

TEXT, INT, REAL, FLAG = "VARCHAR", "BIGINT", "DOUBLE", "BOOLEAN"
ARROW = {TEXT: pa.string(), INT: pa.int64(), REAL: pa.float64(), FLAG: pa.bool_()}


class View(NamedTuple):
    about: str
    columns: dict[str, tuple[str, str]]
    """The SQL type and the meaning of each."""

    @property
    def digest(self) -> str:
        """Changes with the view's declaration, which then renews what is stored of the view."""
        return hashlib.sha256(repr(self).encode()).hexdigest()[:8]

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(
            pa.field(name, ARROW[kind], metadata={"description": meaning})
            for name, (kind, meaning) in self.columns.items()
        )


SUBMISSION = {"submission_id": (TEXT, "The submission's id")}
MINER = {"miner_hotkey": (TEXT, "The miner's hotkey, in hex")}
OUTCOME = {
    "score": (INT, "Null if there is no verdict; zero is a verdict"),
    "no_score_reason": (INT, "The reason code, where no verdict was reached"),
}
VERIFIED = {
    "verified": (FLAG, "Whether the operator's own compute trained it; if not, it is a claim"),
    "sealed_loss": (REAL, "Bits a byte on the sealed text, which come first in the order of pay"),
}
PROFILE = {"profile": (TEXT, "`dev` or `live`")}
JAIL = {"jail": (TEXT, "The jail that it trained in, by the examiner's report")}
RUN = {"run_id": (INT, "The run's id")}
SEALED_EXAM = {
    **SUBMISSION,
    "run_id": (INT, "The verified run whose checkpoint took the text"),
    "text_sha256": (TEXT, "The sealed text's hash, as in `GET /v1/sealed-texts`"),
}

VIEWS = {
    "submissions": View("A row is a submission, with the score that counts.", {
        "id": (TEXT, "The submission's id"),
        **MINER,
        "label": (TEXT, "The miner's own name for it"),
        "epoch": (INT, "The epoch of intake, which need not be the one that pays"),
        "status": (TEXT, "Where it stands"),
        **PROFILE,
        "recipe": (TEXT, "The recipe's version at intake"),
        "competition_id": (TEXT, "Scores compare only within one competition"),
        **OUTCOME,
        "bpb": (REAL, "Held-out bits per token, which compare only within one tokenizer"),
        "n_params": (INT, "The model's parameters"),
        "error_detail": (TEXT, "Why it was rejected or failed"),
        "created_at_ms": (INT, "When it was accepted"),
        "updated_at_ms": (INT, "When it last changed"),
        **VERIFIED,
        "bits_per_byte": (REAL, "The loss on the validation cut, by which claims are compared"),
        "waiting_for": (TEXT, "What it waits for, such as its verification"),
    }),
    "runs": View("A row is one pod's work on a submission. A retry is another row.", {
        **RUN,
        **SUBMISSION,
        "backend": (TEXT, "`local`, `ssh`, `lium` or `verda`"),
        "payer": (TEXT, "`miner` or `operator`"),
        "state": (TEXT, "How far it got; it ends `harvested` or `failed`"),
        "jail": (TEXT, "As in `run_metrics`; null for a run that is not there"),
        "gpu": (TEXT, "The kind of GPU rented; null on the operator's own machines"),
        "gpu_count": (INT, "How many were rented"),
        "usd_per_hour": (REAL, "The price of them all, if the provider named one"),
        "cost_usd": (REAL, "Price times hours, once the release is confirmed; not an invoice"),
        "round": (INT, "The round of its exam"),
        "pack_digest": (TEXT, "The pack of its exam"),
        "started_at_ms": (INT, "When a pod was first asked for"),
        "rented_at_ms": (INT, "When billing began"),
        "released_at_ms": (INT, "When the pod was given back"),
        "audit_id": (INT, "Set if the run is the verification of an earlier one"),
    }),
    "run_metrics": View("A row is a figure that we measured, of a submission's last graded run.", {
        **SUBMISSION,
        "key": (TEXT, "An `org.*` metric, or a figure such as `bits_per_byte` or `tokens_seen`"),
        "value": (REAL, "The figure"),
        "censored": (TEXT, "Why it could not be measured; the value is then the worst case"),
        "zone": (TEXT, "Always `a`: measured by us"),
        **RUN,
        **JAIL,
    }),
    "run_items": View("A row is one graded item. Runs on a private slice in use are absent.", {
        **SUBMISSION,
        "group": (TEXT, "The battery's group, such as `g2`; quote this name in SQL"),
        "task": (TEXT, "The task, such as `piqa`"),
        "metric": (TEXT, "The metric that the item counts towards"),
        "cluster": (TEXT, "What the bootstrap resamples; it pairs items within one round"),
        "value": (REAL, "1 or 0 for an accuracy, otherwise the measurement"),
        "correct": (FLAG, "Null for an item measured on a scale"),
        "answered": (FLAG, "Whether the model gave a usable answer"),
    }),
    "scores": View("A row is a score, past or current.", {
        **SUBMISSION,
        **MINER,
        **OUTCOME,
        "scoring_mode": (TEXT, "The rule that gave it"),
        "scoring_version": (INT, "That rule's version"),
        "anchor_version": (INT, "The anchor set, if the rule used one"),
        "is_current": (FLAG, "Whether it is the submission's score now"),
        "emitted_epoch": (INT, "The epoch that took it up; null until one has"),
        **PROFILE,
        "pack_tier": (TEXT, "`public_dev`, `public` or `private`"),
        "jailed": (FLAG, "Both phases ran in a jail"),
        "live": (FLAG, "Both phases were shown to have run"),
        "attested": (FLAG, "It trained through the meter"),
        "contamination_checked": (FLAG, "It was compared on public and private rows"),
        "audited": (FLAG, "It is the result of an audit"),
        "reviewer": (TEXT, "Who judged it"),
        "scored_at_ms": (INT, "When it was given"),
        **VERIFIED,
    }),
    "claims": View("A row is a scored run that is a claim, or was one until its verification.", {
        **SUBMISSION,
        **RUN,
        "outcome": (TEXT, "`open`, or `passed` or `failed` once an audit has settled it"),
        "audit_id": (INT, "The audit that settled it"),
        "claimed_score": (INT, "Its score, or the one that it had until that audit"),
        "claimed_bits_per_byte": (REAL, "Its loss on the validation cut"),
        "verification_run_id": (INT, "The run that replaced it; null if none has"),
        "verified_score": (INT, "The score when that run replaced it"),
        "verified_bits_per_byte": (REAL, "That run's loss on the validation cut"),
    }),
    "verifications": View("A row is one attempt to check a run on the operator's own compute.", {
        "audit_id": (INT, "The audit's id, as in `runs` and `claims`"),
        **SUBMISSION,
        "claim_run_id": (INT, "The run that is checked"),
        "retrain": (FLAG, "Whether it trains the entry again; if not, it only repeats the exam"),
        "state": (TEXT, "It ends `passed`, `failed`, or `faulted` if the attempt broke"),
        "score_before": (INT, "The score before the verdict; null without a verdict"),
        "score": (INT, "The score after the verdict"),
        "loss_gain": (REAL, "The fraction by which the claim's loss is below the retrained one"),
        "g2_lead": (REAL, "How far the claim's mean G2 accuracy is above the retrained one"),
        "g2_lead_limit": (REAL, "The largest lead that luck explains"),
        "findings": (TEXT, "A JSON list of the codes of its findings"),
        "started_at_ms": (INT, "When it began"),
        "ended_at_ms": (INT, "When it ended"),
    }),
    "sealed_losses": View("A row is a model's loss on a sealed text that is in use or retired.", {
        **SEALED_EXAM,
        "in_use": (FLAG, "Whether pay follows this text now"),
        "sealed_loss": (REAL, "The mean over its documents, in bits a byte, to four decimals"),
    }),
    "sealed_document_losses": View("A row is a model's loss on one document of a retired text.", {
        **SEALED_EXAM,
        "document": (INT, "The document's place in the text, from 0"),
        "bits_per_byte": (REAL, "The loss, unrounded"),
    }),
    "learning_curves": View("A row is a snapshot of a graded run's weights, as G6 measured it.", {
        **SUBMISSION,
        **RUN,
        "is_current": (FLAG, "Whether this is the submission's last graded run"),
        "step": (INT, "The training step of the snapshot"),
        "tokens_seen": (INT, "The tokens trained on until then"),
        "bytes_seen": (INT, "The bytes of text trained on until then"),
        "flops_spent": (REAL, "The FLOPs counted until then"),
        "spend_fraction": (REAL, "The share of the budget spent until then"),
        "wall_s": (REAL, "The seconds of training until then"),
        "loss": (REAL, "Held-out nats a token, which compare only within one tokenizer"),
        "bits_per_byte": (REAL, "The same loss in bits a byte"),
        "answered": (FLAG, "If not, a text without a usable answer counted as the worst case"),
    }),
    "leaves": View("A row is what a hotkey was given in an epoch.", {
        "epoch": (INT, "The epoch"),
        **MINER,
        **OUTCOME,
        "signature": (TEXT, "The challenge's signature, in hex"),
        "delivered": (FLAG, "Whether this version of the leaf has been delivered"),
    }),
    "events": View("A row is a change of a submission's status.", {
        "id": (INT, "Rises with time"),
        **SUBMISSION,
        "stage": (TEXT, "The status that it entered"),
        "detail": (TEXT, "JSON, or null"),
        "at_ms": (INT, "When"),
    }),
    "zone_b_self_reported": View(
        "Self-reported: a row is a number that a miner claims. We did not measure it, "
        "and no score reads it.", {
        **SUBMISSION,
        "seq": (INT, "The report's place among the submission's, from 0"),
        "name": (TEXT, "The miner's name for it, `miner.<group>.<name>`"),
        "kind": (TEXT, "`scalar`, `series` (a row a step) or `histogram` (a row a bucket)"),
        "step": (INT, "The step of a series"),
        "bucket_low": (REAL, "A bucket's lower boundary; null for the first"),
        "bucket_high": (REAL, "A bucket's upper boundary; null for the last"),
        "value": (REAL, "The claimed value or count; null if it is not a finite number"),
        "unit": (TEXT, "The claimed unit"),
        "direction": (TEXT, "Which way the miner says is better"),
        "verdict": (TEXT, "Of the report: `ok`, `flagged` or `quarantined`; `ok` is no proof"),
        "verdict_reasons": (TEXT, "A JSON list"),
        "provenance": (TEXT, "Always `participant-reported`"),
        "created_at_ms": (INT, "When the report came"),
    }),
}  # fmt: skip
