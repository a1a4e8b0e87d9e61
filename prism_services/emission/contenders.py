"""Gathers the scores that compete in an epoch, with all that an emission mode may weigh."""

import dataclasses
from collections.abc import Collection, Mapping

from eval_packs.grading.metrics import Metric
from prism_core.emission import ScoreRow
from prism_core.outcome import Score
from prism_resources.settings import Settings
from prism_resources.store import Transaction


def slice_id(tx: Transaction, round: int, pack_digest: str) -> str:
    """Names a slice, which is one round's draw from one pack. It is as secret as the seed."""
    return tx.rounds.get(round).derive("slice", pack_digest).hex()


def contenders_of(
    settings: Settings, tx: Transaction, epoch: int, *, taking: Collection[str] = ()
) -> list[ScoreRow]:
    """Returns an epoch's scores, with the unassigned ones of the hotkeys in `taking`.

    A column of `submissions` or `runs` that is weighed here, and that can change, must also be in
    `Scores.entrants`.
    """
    rows = []
    for submission in tx.scores.competing(epoch, taking=taking):
        assert submission.outcome is not None and submission.labels is not None
        row = ScoreRow(
            submission.miner_hotkey,
            submission.outcome,
            weight_eligible=settings.pay_rules.is_payable(submission),
            arch_id=submission.arch_id,
            submission_id=submission.id,
            loss=submission.sealed_loss or 0.0,
            contamination_checked=submission.labels.contamination_checked,
        )
        contends = row.weight_eligible and isinstance(row.outcome, Score) and row.outcome.value > 0
        is_sig = settings.emission_mode == "sig"
        rows.append(_with_evidence(tx, row) if contends and is_sig else row)
    return rows


def _with_evidence(tx: Transaction, row: ScoreRow) -> ScoreRow:
    measurements = {}
    run = tx.runs.latest(row.submission_id)
    if run and run.round and run.pack_digest and (metrics := tx.runs.metrics(run.id)):
        measurements[slice_id(tx, run.round, run.pack_digest)] = _g1(metrics.battery.metrics)
    reruns = [rerun for rerun in tx.reruns.of(row.submission_id) if rerun.metrics is not None]
    for rerun in reruns:
        measurements[slice_id(tx, rerun.round, rerun.pack_digest)] = _g1(rerun.metrics or {})
    composite = tx.scores.composite(row.submission_id)
    passed = composite["groups"] if composite and composite["status"] == "scored" else []
    return dataclasses.replace(
        row,
        measurements=measurements,
        axes={group["group"]: group["g"] for group in passed},
        regressed=bool(reruns) and reruns[-1].verdict == "Regressed",
    )


def _g1(metrics: Mapping[str, Metric]) -> dict[str, dict[str, float]]:
    return {key: each.clusters for key, each in metrics.items() if key.startswith("org.g1.")}
