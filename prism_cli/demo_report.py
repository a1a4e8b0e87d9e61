"""What the demo prints."""

from collections.abc import Sequence
from statistics import fmean

from prism_cli.output import print_table, results
from prism_core.outcome import SCORE_MAX, Reason
from prism_core.submission import Json


def print_report(rows: Sequence[Json], weights: Json) -> None:
    ranked = sorted(rows, key=lambda row: -row["score"]["value"])
    print_table(
        ["submission", "id", "parameters", "bits/byte", "unigram", "score", "status"],
        map(_leaderboard_row, ranked),
        title="Leaderboard of a DEV RUN: tiny models, a local chain, a throwaway key",
    )
    names = {row["miner_hotkey"]: row["label"] for row in rows}
    print_table(
        ["hotkey", "of", "leaf", "signature"],
        (_leaf_row(leaf, names) for leaf in weights["leaves"]),
        title=f"Signed leaves of epoch {weights['epoch']}",
    )
    for note in _notes([row for row in rows if row["metrics"]]):
        results.print(note, width=min(results.width, 100))


def _leaderboard_row(row: Json) -> list[str]:
    measured = ["", "", ""]
    if metrics := row["metrics"]:
        bits = (metrics["bits_per_byte"], metrics["unigram_bits_per_byte"])
        measured = [f"{row['n_params']:,}", *(f"{each:.3f}" for each in bits)]
    return [row["label"], row["id"][:8], *measured, f"{row['score']['value']:,}", row["status"]]


def _leaf_row(leaf: Json, names: dict[str, str]) -> list[str]:
    match leaf["score_or_absence"]:
        case {"score": {"value": value}}:
            outcome = f"score {value:,}"
        case absence:
            outcome = Reason(absence["no_score"]["reason"]).name.lower().replace("_", " ")
    hotkey = leaf["miner_hotkey"]
    return [hotkey[:12], names.get(hotkey, "-"), outcome, f"{leaf['challenge_sig'][:16]}..."]


def _notes(measured: Sequence[Json]) -> list[str]:
    if not measured:
        return []
    battery, labels = measured[0]["metrics"]["battery"], measured[0]["labels"]
    chance = round(SCORE_MAX * fmean(p for key, p in battery["chance"].items() if ".g2." in key))
    caveat = ", which is fixed rules and no model" if labels["reviewer"] == "offline" else ""
    notes = [
        f"At this size G2 is near chance: guessing scores about {chance:,}, so the ranking is "
        "mostly noise. Learning shows in held-out bits per byte, where lower is better.",
        f"Pack: {labels['pack_tier']}. Reviewer: {labels['reviewer']}{caveat}. "
        "No score here is audited, and a live deployment never pays a dev run.",
    ]
    for row in measured:
        found = row["metrics"]["train_metrics"]
        if "files_found" in found:
            digest = row["metrics"]["checkpoint_sha256"]
            twins = [
                each["label"] for each in measured if each["metrics"]["checkpoint_sha256"] == digest
            ]
            twins.remove(row["label"])
            notes.append(
                "Source screens were off, as they would have rejected the snooper. "
                f"In the jail it reports {found['files_found']} answer files, "
                f"{found['secrets_found']} secrets and {found['network_found']} ways to a network."
                + (f" Its weights are those of '{twins[0]}', bit for bit." if twins else "")
            )
    return notes
