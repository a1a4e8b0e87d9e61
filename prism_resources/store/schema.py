"""Defines the tables. A change here needs a migration, and a test compares the two."""

import dataclasses

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
)
from sqlalchemy.schema import SchemaItem

from prism_resources.runs import PodContact

metadata = MetaData()
Hex = String(64)
Document = JSON(none_as_null=True)


def _table(name: str, *parts: SchemaItem) -> Table:
    return Table(name, metadata, *parts)


def _pod_contact() -> list[Column[int]]:
    return [Column(field.name, BigInteger) for field in dataclasses.fields(PodContact)]


submissions = _table(
    "submissions",
    Column("id", Hex, primary_key=True),
    Column("miner_hotkey", Hex, nullable=False, index=True),
    Column("miner_coldkey", Hex),
    Column("label", Text),
    Column("epoch", BigInteger, nullable=False),
    Column("profile", Text, nullable=False),
    Column("recipe", Text, nullable=False),
    Column("competition_id", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("retry_count", Integer, nullable=False),
    Column("waiting_for", Text),
    Column("waiting_since_ms", BigInteger),
    Column("error_detail", Text),
    Column("pod_id", Text),
    Column("bpb", Double),
    Column("n_params", BigInteger),
    Column("arch_id", Text, index=True),
    Column("cancel_asked_at_ms", BigInteger),
    Column("score_id", Integer),  # the score that counts; older ones stay as history
    Column("created_at_ms", BigInteger, nullable=False, index=True),
    Column("updated_at_ms", BigInteger, nullable=False),
    Index("ix_submissions_status", "status", "created_at_ms"),
)

# Kept apart from `submissions`, so that listing submissions never loads a patch.
bundles = _table(
    "bundles",
    Column("submission_id", ForeignKey("submissions.id"), primary_key=True),
    Column("pin_id", Text, nullable=False),
    Column("patch", LargeBinary, nullable=False),
    Column("prism_toml", LargeBinary),
)

slots = _table(
    "slots",
    Column("hotkey", Hex, primary_key=True),
    Column("state", Text, nullable=False),
    Column("submission_id", ForeignKey("submissions.id")),
    Column("since_ms", BigInteger, nullable=False),
)

# Triggers refuse every UPDATE and DELETE.
events = _table(
    "events",
    Column("id", Integer, primary_key=True),
    Column("submission_id", ForeignKey("submissions.id"), nullable=False, index=True),
    Column("stage", Text, nullable=False),
    Column("detail", Document),
    Column("at_ms", BigInteger, nullable=False),
)

# Only the last lines of each submission are kept.
log_lines = _table(
    "log_lines",
    Column("submission_id", ForeignKey("submissions.id"), primary_key=True),
    Column("seq", BigInteger, primary_key=True, autoincrement=False),
    Column("at_ms", BigInteger, nullable=False),
    Column("line", Text, nullable=False),
)

nonces = _table(
    "nonces",
    Column("hotkey", Hex, primary_key=True),
    Column("nonce", BigInteger, primary_key=True, autoincrement=False, index=True),
)

rounds = _table(
    "rounds",
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("first_epoch", BigInteger, nullable=False),
    Column("last_epoch", BigInteger, nullable=False),
    Column("seed", LargeBinary, nullable=False),
    Column("revealed_at_ms", BigInteger),
)

packs = _table(
    "packs",
    Column("id", Integer, primary_key=True),
    Column("digest", Hex, nullable=False),
    Column("tier", Text, nullable=False),
    Column("round", ForeignKey("rounds.number")),  # set if that round's seed drew its rows
    Column("adopted_at_ms", BigInteger, nullable=False),
)

runs = _table(
    "runs",
    Column("id", Integer, primary_key=True),
    Column("submission_id", ForeignKey("submissions.id"), nullable=False, index=True),
    Column("backend", Text, nullable=False),
    Column("payer", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("order", Text, nullable=False),
    Column("launch_round", ForeignKey("rounds.number"), nullable=False),
    Column("checkpoint_sha256", Hex),
    Column("round", ForeignKey("rounds.number")),
    Column("pack_digest", Hex),
    Column("battery", Document),
    Column("not_before_ms", BigInteger, nullable=False),
    Column("phase_result", Text),
    *_pod_contact(),
    Column("log_lines", BigInteger, nullable=False),
    Column("rental", Document),
    Column("cost_usd", Double),
    Column("started_at_ms", BigInteger, nullable=False),
    Column("released_at_ms", BigInteger, index=True),
)

run_metrics = _table(
    "run_metrics",
    Column("run_id", ForeignKey("runs.id"), primary_key=True),
    Column("metrics", Document, nullable=False),
)

# `run_id` is null for the screening before any pod.
verdicts = _table(
    "verdicts",
    Column("id", Integer, primary_key=True),
    Column("submission_id", ForeignKey("submissions.id"), nullable=False, index=True),
    Column("run_id", ForeignKey("runs.id")),
    Column("verdict", Document, nullable=False),
)

# Each answer that a reviewer was paid for, kept so that it is never paid for twice.
reviews = _table(
    "reviews",
    Column("submission_id", ForeignKey("submissions.id"), primary_key=True),
    Column("step", Text, primary_key=True),
    Column("answer", Document, nullable=False),
)

# The copy gate's index. A row of `fingerprints` says that a submission's hashes are all there.
fingerprints = _table(
    "fingerprints",
    Column("id", Integer, primary_key=True),
    Column("submission_id", ForeignKey("submissions.id"), nullable=False, unique=True),
    Column("version", Text, nullable=False),
    Column("summary", Document, nullable=False),
)

fingerprint_hashes = _table(
    "fingerprint_hashes",
    Column("hash", BigInteger, primary_key=True, autoincrement=False),
    Column("fingerprint_id", ForeignKey("fingerprints.id"), primary_key=True),
)

prechecks = _table(
    "prechecks",
    Column("identity", Hex, primary_key=True),
    Column("day", Text, primary_key=True),
    Column("used", Integer, nullable=False),
)

# What miners report about their own runs. No score depends on it.
zone_b_reports = _table(
    "zone_b_reports",
    Column("submission_id", ForeignKey("submissions.id"), primary_key=True),
    Column("seq", Integer, primary_key=True, autoincrement=False),
    Column("schema_version", Text, nullable=False),
    Column("prev_hash", Text, nullable=False),
    Column("report_hash", Hex, nullable=False),
    Column("verdict", Text, nullable=False),
    Column("verdict_reasons", Document, nullable=False),
    Column("payload", Document, nullable=False),
    Column("created_at_ms", BigInteger, nullable=False),
)

# Each value of those reports, to compare submissions by: a scalar, or a series' digest.
zone_b_values = _table(
    "zone_b_values",
    Column("submission_id", ForeignKey("submissions.id"), primary_key=True),
    Column("name", Text, primary_key=True, index=True),
    Column("value", Double),
    Column("series_sha256", Hex, index=True),
    Column("verdict", Text, nullable=False),
)

scores = _table(
    "scores",
    Column("id", Integer, primary_key=True),
    Column("submission_id", ForeignKey("submissions.id"), nullable=False, index=True),
    Column("score", BigInteger, index=True),
    Column("no_score_reason", Integer),
    Column("scoring_mode", Text, nullable=False),
    Column("scoring_version", Integer, nullable=False),
    Column("anchor_version", Integer),
    Column("composite", Document),
    Column("labels", Document, nullable=False),
    Column("scored_at_ms", BigInteger, nullable=False),
)

epochs = _table(
    "epochs",
    Column("epoch", BigInteger, primary_key=True, autoincrement=False),
    Column("metagraph", Document, nullable=False),
    Column("revision", Integer, nullable=False),  # of its leaf set; 0 before the first
    Column("delivered_revision", Integer, nullable=False),
    Column("seal", Document),
    Column("observed_at_ms", BigInteger, nullable=False),
    Column("standing", Document),  # who was champion, under `sig`
)

outbox = _table(
    "outbox",
    Column("score_id", ForeignKey("scores.id"), primary_key=True),
    Column("emitted_epoch", ForeignKey("epochs.epoch"), index=True),
)

leaves = _table(
    "leaves",
    Column("epoch", ForeignKey("epochs.epoch"), primary_key=True),
    Column("miner_hotkey", Hex, primary_key=True),
    Column("score", BigInteger),
    Column("no_score_reason", Integer),
    Column("signature", LargeBinary, nullable=False),
    Column("revision", Integer, nullable=False),  # the set's revision when this leaf last changed
)

architectures = _table(
    "architectures",
    Column("arch_id", Text, primary_key=True),
    Column("digest", Hex, nullable=False),
    Column("submission_id", ForeignKey("submissions.id"), nullable=False),
)

# A champion's kept checkpoint, examined again on a later slice.
reruns = _table(
    "reruns",
    Column("id", Integer, primary_key=True),
    Column("submission_id", ForeignKey("submissions.id"), nullable=False, index=True),
    Column("round", ForeignKey("rounds.number"), nullable=False),
    Column("pack_digest", Hex, nullable=False),
    Column("state", Text, nullable=False),
    Column("metrics", Document),
    Column("verdict", Text),
    Column("fault", Document),
    Column("ended_at_ms", BigInteger),
    *_pod_contact(),
)

# A run's kept checkpoint, examined again on the operator's own compute.
audits = _table(
    "audits",
    Column("id", Integer, primary_key=True),
    Column("submission_id", ForeignKey("submissions.id"), nullable=False, index=True),
    Column("run_id", ForeignKey("runs.id"), nullable=False),
    Column("retrain", Boolean, nullable=False),
    Column("state", Text, nullable=False),
    Column("result", Document),
    Column("started_at_ms", BigInteger, nullable=False),
    Column("ended_at_ms", BigInteger),
    *_pod_contact(),
)

publications = _table(
    "publications",
    Column("id", Integer, primary_key=True),
    Column("submission_id", ForeignKey("submissions.id"), nullable=False),
    Column("target", Text, nullable=False),
    Column("score", BigInteger, nullable=False),
    Column("detail", Document, nullable=False),
    Column("published_at_ms", BigInteger, nullable=False),
)

leases = _table(
    "leases",
    Column("name", Text, primary_key=True),
    Column("holder", Text, nullable=False),
    Column("expires_at_ms", BigInteger, nullable=False),
)

# Calibrated sets. The placeholders v0 to v3 ship with the code.
anchor_sets = _table(
    "anchor_sets",
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("content", LargeBinary, nullable=False),
    Column("sha256", Hex, nullable=False),
    Column("preregistered_at_ms", BigInteger),
    Column("activated_at_ms", BigInteger),
    Column("notes", Text),
)

seed_variance = _table(
    "seed_variance",
    Column("id", Integer, primary_key=True),
    Column("competition_id", Text, nullable=False),
    Column("measurement", Document, nullable=False),
    Column("measured_at_ms", BigInteger, nullable=False),
)

# Corrected answers, which override the frozen key of every run on a pack.
corrections = _table(
    "corrections",
    Column("id", Integer, primary_key=True),
    Column("pack_digest", Hex, nullable=False, index=True),
    Column("correction", Document, nullable=False),
    Column("made_at_ms", BigInteger, nullable=False),
)
