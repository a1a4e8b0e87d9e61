"""Defines the tables. A change here needs a migration, and a test compares the two."""

import dataclasses

import sqlalchemy as sa

from prism_resources.runs import PodContact

metadata = sa.MetaData()
Hex = sa.String(64)
Document = sa.JSON(none_as_null=True)


def _table(name: str, *parts: sa.schema.SchemaItem) -> sa.Table:
    return sa.Table(name, metadata, *parts)


def _pod_contact() -> list[sa.Column[int]]:
    return [sa.Column(field.name, sa.BigInteger) for field in dataclasses.fields(PodContact)]


submissions = _table(
    "submissions",
    sa.Column("id", Hex, primary_key=True),
    sa.Column("miner_hotkey", Hex, nullable=False, index=True),
    sa.Column("miner_coldkey", Hex),
    sa.Column("label", sa.Text),
    sa.Column("epoch", sa.BigInteger, nullable=False),
    sa.Column("profile", sa.Text, nullable=False),
    sa.Column("recipe", sa.Text, nullable=False),
    sa.Column("competition_id", sa.Text, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("attempt", sa.Integer, nullable=False),
    sa.Column("retry_count", sa.Integer, nullable=False),
    sa.Column("waiting_for", sa.Text),
    sa.Column("waiting_since_ms", sa.BigInteger),
    sa.Column("error_detail", sa.Text),
    sa.Column("pod_id", sa.Text),
    sa.Column("bpb", sa.Double),
    sa.Column("bits_per_byte", sa.Double),
    sa.Column("n_params", sa.BigInteger),
    sa.Column("arch_id", sa.Text, index=True),
    sa.Column("cancel_asked_at_ms", sa.BigInteger),
    sa.Column("score_id", sa.Integer),  # the score that counts; older ones stay as history
    sa.Column("created_at_ms", sa.BigInteger, nullable=False, index=True),
    sa.Column("updated_at_ms", sa.BigInteger, nullable=False),
    sa.Index("ix_submissions_status", "status", "created_at_ms"),
)

# Kept apart from `submissions`, so that listing submissions never loads a patch.
bundles = _table(
    "bundles",
    sa.Column("submission_id", sa.ForeignKey("submissions.id"), primary_key=True),
    sa.Column("pin_id", sa.Text, nullable=False),
    sa.Column("patch", sa.LargeBinary, nullable=False),
    sa.Column("prism_toml", sa.LargeBinary),
    sa.Column("archive", sa.LargeBinary),  # the ZIP as it was sent, if it held nothing else
)

slots = _table(
    "slots",
    sa.Column("hotkey", Hex, primary_key=True),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("submission_id", sa.ForeignKey("submissions.id")),
    sa.Column("since_ms", sa.BigInteger, nullable=False),
)

# Triggers refuse every UPDATE and DELETE.
events = _table(
    "events",
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("submission_id", sa.ForeignKey("submissions.id"), nullable=False, index=True),
    sa.Column("stage", sa.Text, nullable=False),
    sa.Column("detail", Document),
    sa.Column("at_ms", sa.BigInteger, nullable=False),
)

# Only the last lines of each submission are kept.
log_lines = _table(
    "log_lines",
    sa.Column("submission_id", sa.ForeignKey("submissions.id"), primary_key=True),
    sa.Column("seq", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("at_ms", sa.BigInteger, nullable=False),
    sa.Column("line", sa.Text, nullable=False),
)

nonces = _table(
    "nonces",
    sa.Column("hotkey", Hex, primary_key=True),
    sa.Column("nonce", sa.BigInteger, primary_key=True, autoincrement=False, index=True),
)

rounds = _table(
    "rounds",
    sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("first_epoch", sa.BigInteger, nullable=False),
    sa.Column("last_epoch", sa.BigInteger, nullable=False),
    sa.Column("seed", sa.LargeBinary, nullable=False),
    sa.Column("revealed_at_ms", sa.BigInteger),
)

packs = _table(
    "packs",
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("digest", Hex, nullable=False),
    sa.Column("tier", sa.Text, nullable=False),
    sa.Column("round", sa.ForeignKey("rounds.number")),  # set if that round's seed drew its rows
    sa.Column("run_id", sa.Integer),  # set if it was drawn for that verification alone
    sa.Column("adopted_at_ms", sa.BigInteger, nullable=False),
)

runs = _table(
    "runs",
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("submission_id", sa.ForeignKey("submissions.id"), nullable=False, index=True),
    sa.Column("backend", sa.Text, nullable=False),
    sa.Column("payer", sa.Text, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("order", sa.Text, nullable=False),
    sa.Column("launch_round", sa.ForeignKey("rounds.number"), nullable=False),
    sa.Column("checkpoint_sha256", Hex),
    sa.Column("round", sa.ForeignKey("rounds.number")),
    sa.Column("pack_digest", Hex),
    sa.Column("battery", Document),
    sa.Column("not_before_ms", sa.BigInteger, nullable=False),
    sa.Column("phase_result", sa.Text),
    *_pod_contact(),
    sa.Column("log_lines", sa.BigInteger, nullable=False),
    sa.Column("rental", Document),
    sa.Column("cost_usd", sa.Double),
    sa.Column("started_at_ms", sa.BigInteger, nullable=False),
    sa.Column("released_at_ms", sa.BigInteger, index=True),
    sa.Column("audit_id", sa.Integer),  # set on a verification
    sa.Column("terms_id", sa.Integer),
)

run_metrics = _table(
    "run_metrics",
    sa.Column("run_id", sa.ForeignKey("runs.id"), primary_key=True),
    sa.Column("metrics", Document, nullable=False),
)

# `run_id` is null for the screening before any pod.
verdicts = _table(
    "verdicts",
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("submission_id", sa.ForeignKey("submissions.id"), nullable=False, index=True),
    sa.Column("run_id", sa.ForeignKey("runs.id")),
    sa.Column("verdict", Document, nullable=False),
)

# Each answer that a reviewer was paid for, kept so that it is never paid for twice.
reviews = _table(
    "reviews",
    sa.Column("submission_id", sa.ForeignKey("submissions.id"), primary_key=True),
    sa.Column("step", sa.Text, primary_key=True),
    sa.Column("answer", Document, nullable=False),
)

# The copy gate's index. A row of `fingerprints` says that a submission's hashes are all there.
fingerprints = _table(
    "fingerprints",
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("submission_id", sa.ForeignKey("submissions.id"), nullable=False, unique=True),
    sa.Column("version", sa.Text, nullable=False),
    sa.Column("summary", Document, nullable=False),
)

fingerprint_hashes = _table(
    "fingerprint_hashes",
    sa.Column("hash", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("fingerprint_id", sa.ForeignKey("fingerprints.id"), primary_key=True),
)

prechecks = _table(
    "prechecks",
    sa.Column("identity", Hex, primary_key=True),
    sa.Column("day", sa.Text, primary_key=True),
    sa.Column("used", sa.Integer, nullable=False),
)

# What miners report about their own runs. No score depends on it.
zone_b_reports = _table(
    "zone_b_reports",
    sa.Column("submission_id", sa.ForeignKey("submissions.id"), primary_key=True),
    sa.Column("seq", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("schema_version", sa.Text, nullable=False),
    sa.Column("prev_hash", sa.Text, nullable=False),
    sa.Column("report_hash", Hex, nullable=False),
    sa.Column("verdict", sa.Text, nullable=False),
    sa.Column("verdict_reasons", Document, nullable=False),
    sa.Column("payload", Document, nullable=False),
    sa.Column("created_at_ms", sa.BigInteger, nullable=False),
)

# Each value of those reports, to compare submissions by: a scalar, or a series' digest.
zone_b_values = _table(
    "zone_b_values",
    sa.Column("submission_id", sa.ForeignKey("submissions.id"), primary_key=True),
    sa.Column("name", sa.Text, primary_key=True, index=True),
    sa.Column("value", sa.Double),
    sa.Column("series_sha256", Hex, index=True),
    sa.Column("verdict", sa.Text, nullable=False),
)

scores = _table(
    "scores",
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("submission_id", sa.ForeignKey("submissions.id"), nullable=False, index=True),
    sa.Column("score", sa.BigInteger, index=True),
    sa.Column("no_score_reason", sa.Integer),
    sa.Column("scoring_mode", sa.Text, nullable=False),
    sa.Column("scoring_version", sa.Integer, nullable=False),
    sa.Column("anchor_version", sa.Integer),
    sa.Column("composite", Document),
    sa.Column("labels", Document, nullable=False),
    sa.Column("sealed_loss", sa.Double),
    sa.Column("scored_at_ms", sa.BigInteger, nullable=False),
)

epochs = _table(
    "epochs",
    sa.Column("epoch", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("metagraph", Document, nullable=False),
    sa.Column("revision", sa.Integer, nullable=False),  # of its leaf set; 0 before the first
    sa.Column("delivered_revision", sa.Integer, nullable=False),
    sa.Column("seal", Document),
    sa.Column("observed_at_ms", sa.BigInteger, nullable=False),
    sa.Column("standing", Document),  # who was champion, under `sig`
    sa.Column("refused_revision", sa.Integer),
)

outbox = _table(
    "outbox",
    sa.Column("score_id", sa.ForeignKey("scores.id"), primary_key=True),
    sa.Column("emitted_epoch", sa.ForeignKey("epochs.epoch"), index=True),
)

leaves = _table(
    "leaves",
    sa.Column("epoch", sa.ForeignKey("epochs.epoch"), primary_key=True),
    sa.Column("miner_hotkey", Hex, primary_key=True),
    sa.Column("score", sa.BigInteger),
    sa.Column("no_score_reason", sa.Integer),
    sa.Column("signature", sa.LargeBinary, nullable=False),
    sa.Column("revision", sa.Integer, nullable=False),  # the set's, when this leaf last changed
)

# The signed record of each revision of an epoch's leaves. `records.py` says how one is stored.
epoch_records = _table(
    "epoch_records",
    sa.Column("epoch", sa.ForeignKey("epochs.epoch"), primary_key=True),
    sa.Column("revision", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("head", sa.Text, nullable=False),
    sa.Column("signature", sa.LargeBinary, nullable=False),
    sa.Column("replaced", Document, nullable=False),  # the earlier leaves that it changed
)

# What records share: compressed JSON, under the hash of that JSON.
record_parts = _table(
    "record_parts",
    sa.Column("sha256", Hex, primary_key=True),
    sa.Column("content", sa.LargeBinary, nullable=False),
)

# The runs that a leaf has paid for. Their checkpoints are public.
paid_runs = _table(
    "paid_runs",
    sa.Column("run_id", sa.ForeignKey("runs.id"), primary_key=True),
)

architectures = _table(
    "architectures",
    sa.Column("arch_id", sa.Text, primary_key=True),
    sa.Column("digest", Hex, nullable=False),
    sa.Column("submission_id", sa.ForeignKey("submissions.id"), nullable=False),
)

# A champion's kept checkpoint, examined again on a later slice.
reruns = _table(
    "reruns",
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("submission_id", sa.ForeignKey("submissions.id"), nullable=False, index=True),
    sa.Column("round", sa.ForeignKey("rounds.number"), nullable=False),
    sa.Column("pack_digest", Hex, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("metrics", Document),
    sa.Column("verdict", sa.Text),
    sa.Column("fault", Document),
    sa.Column("ended_at_ms", sa.BigInteger),
    *_pod_contact(),
)

# An attempt to check a run on the operator's own compute.
audits = _table(
    "audits",
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("submission_id", sa.ForeignKey("submissions.id"), nullable=False, index=True),
    sa.Column("run_id", sa.ForeignKey("runs.id"), nullable=False),
    sa.Column("retrain", sa.Boolean, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("result", Document),
    sa.Column("started_at_ms", sa.BigInteger, nullable=False),
    sa.Column("ended_at_ms", sa.BigInteger),
    *_pod_contact(),
)

# The documents are in a file of the home, which is named by their hash.
sealed_texts = _table(
    "sealed_texts",
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("sha256", Hex, nullable=False),
    sa.Column("documents", sa.Integer, nullable=False),
    sa.Column("drawn_at_ms", sa.BigInteger, nullable=False),
    sa.Column("in_use_since_ms", sa.BigInteger),
    sa.Column("retired_at_ms", sa.BigInteger),
)

# A verified run's kept checkpoint, examined on a sealed text.
sealed_exams = _table(
    "sealed_exams",
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("submission_id", sa.ForeignKey("submissions.id"), nullable=False, index=True),
    sa.Column("run_id", sa.ForeignKey("runs.id"), nullable=False),
    sa.Column("text_id", sa.ForeignKey("sealed_texts.id"), nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("losses", Document),
    sa.Column("fault", Document),
    sa.Column("ended_at_ms", sa.BigInteger),
    *_pod_contact(),
)

# What the competition is run under. The last row is in force.
terms = _table(
    "terms",
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("document", Document, nullable=False),
    sa.Column("rule", sa.Text, nullable=False),
    sa.Column("adopted_at_ms", sa.BigInteger, nullable=False),
)

# Exams that ended without a score, cancellations and Zone B reports, by coldkey.
tries = _table(
    "tries",
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("owner", Hex, nullable=False, index=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("at_ms", sa.BigInteger, nullable=False),
)

publications = _table(
    "publications",
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("submission_id", sa.ForeignKey("submissions.id"), nullable=False),
    sa.Column("target", sa.Text, nullable=False),
    sa.Column("score", sa.BigInteger, nullable=False),
    sa.Column("detail", Document, nullable=False),
    sa.Column("published_at_ms", sa.BigInteger, nullable=False),
)

leases = _table(
    "leases",
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("holder", sa.Text, nullable=False),
    sa.Column("expires_at_ms", sa.BigInteger, nullable=False),
)

# Calibrated sets. The placeholders v0 to v3 ship with the code.
anchor_sets = _table(
    "anchor_sets",
    sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("content", sa.LargeBinary, nullable=False),
    sa.Column("sha256", Hex, nullable=False),
    sa.Column("preregistered_at_ms", sa.BigInteger),
    sa.Column("activated_at_ms", sa.BigInteger),
    sa.Column("notes", sa.Text),
)

seed_variance = _table(
    "seed_variance",
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("competition_id", sa.Text, nullable=False),
    sa.Column("measurement", Document, nullable=False),
    sa.Column("measured_at_ms", sa.BigInteger, nullable=False),
)

# Corrected answers, which override the frozen key of every run on a pack.
corrections = _table(
    "corrections",
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("pack_digest", Hex, nullable=False, index=True),
    sa.Column("correction", Document, nullable=False),
    sa.Column("made_at_ms", sa.BigInteger, nullable=False),
)


# What the lake has yet to read, written by triggers (`migrations/triggers.py`). It is never empty,
# and never copied: `stamp` is random, so that a lake can tell this store's history from another's.
changes = _table(
    "changes",
    sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("source", sa.Text, nullable=False),  # the table
    sa.Column("key", sa.Text, nullable=False),  # what the row is about, such as its submission
    sa.Column("stamp", sa.BigInteger, nullable=False),
)
