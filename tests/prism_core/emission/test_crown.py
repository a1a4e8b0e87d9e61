import math
from dataclasses import replace

import pytest

from prism_core.emission import ScoreRow, Standing, awaiting_rerun
from prism_core.emission.crown import PAIRED_METRICS
from prism_core.emission.paired import NoVerdict, PairedSeries, paired_test
from prism_core.outcome import SCORE_MAX, Score
from tests.prism_core.test_emission import GONE, SINK, A, B, C, emit, paid

PROSE, CODE, *_ = PAIRED_METRICS
DAY_MS = 86_400_000
OLD, NEW = "old-secret", "new-secret"


def documents(bpb):
    return {f"d#{i}": bpb + i / 100 for i in range(100)}


def run(hotkey, score, bpb, slice_id=OLD, **fields):
    defaults = {
        "submission_id": f"{hotkey[0]}{score}",
        "contamination_checked": True,
        "measurements": {slice_id: {PROSE: documents(bpb)}},
    }
    return ScoreRow(hotkey, Score(score), True, **defaults | fields)


CHAMPION = run(A, 1000, 1.5)
REIGN = Standing(champion=A, champion_submission="a1000", crowned_at_ms=0)


def standing(*rows, previous=REIGN, day=0):
    return emit(rows, mode="sig", previous=previous, now_ms=day * DAY_MS).standing


def test_a_vacant_title_goes_to_the_best_score_and_the_rest_burns():
    emission = emit([CHAMPION, run(B, 900, 1.0)], mode="sig", now_ms=7)
    assert paid(emission) == {SINK: 350_000, A: 500_000, B: 150_000}
    assert (emission.standing.champion_submission, emission.standing.crowned_at_ms) == ("a1000", 7)


@pytest.mark.parametrize(("bpb", "share"), [(1.4, 6000), (1.485, 5000)])
def test_a_better_model_takes_the_title_with_no_tenure(bpb, share):
    after = standing(CHAMPION, run(B, 1001, bpb), day=100)
    assert (after.champion, after.champion_submission, after.displaced) == (B, "b1001", True)
    assert (after.crowned_at_ms, after.tenure_days) == (100 * DAY_MS, 0)
    assert after.shares_bps == {B: share, A: 1500}


def test_a_handover_is_smoothed_and_happens_once():
    rows = CHAMPION, run(B, 1001, 1.4)
    first = standing(*rows, previous=standing(CHAMPION))
    second = standing(*rows, previous=first)
    assert first.shares_bps == {A: 3250, B: 3000}
    assert (second.shares_bps, second.displaced) == ({A: 2375, B: 4000}, False)


def test_more_credit_alone_does_not_take_the_title_at_any_tenure():
    after = standing(CHAMPION, run(B, 2000, 1.495), day=500)
    assert (after.champion, after.crowned_at_ms, after.shares_bps[A]) == (A, 0, 4000)
    assert "too few items" in after.note


@pytest.mark.parametrize(
    ("score", "day", "champion"), [(1000, 0, A), (1001, 0, B), (850, 100, A), (851, 100, B)]
)
def test_tenure_lowers_the_credit_bar(score, day, champion):
    assert standing(CHAMPION, run(B, score, 1.0), day=day).champion == champion


def test_a_regressed_champion_counts_as_fully_decayed():
    regressed = replace(CHAMPION, regressed=True)
    assert standing(regressed).shares_bps == {A: 4000}
    assert standing(regressed, run(B, 800, 1.0)).champion == A
    assert standing(regressed, run(B, 801, 1.0)).champion == B


def test_a_failing_challenger_does_not_shield_the_champion():
    assert standing(CHAMPION, run(B, 3000, 1.6), run(C, 2000, 1.4)).champion == C


def test_of_two_successful_challengers_the_higher_ranked_wins():
    assert standing(CHAMPION, run(B, 2000, 1.0), run(C, 3000, 1.4)).champion == C


@pytest.mark.parametrize(("prose", "champion"), [(1.5, B), (1.6, A)])
def test_the_first_metric_with_a_verdict_decides(prose, champion):
    ours = {OLD: {PROSE: documents(1.5), CODE: documents(1.5)}}
    theirs = {OLD: {PROSE: documents(prose), CODE: documents(1.0)}}
    rows = run(A, 1000, 0, measurements=ours), run(B, 2000, 0, measurements=theirs)
    assert standing(*rows).champion == champion


def test_the_champion_defends_with_its_best_row():
    after = standing(CHAMPION, run(A, 1100, 1.2), run(B, 2000, 1.4))
    assert (after.champion, after.champion_submission) == (A, "a1100")


def test_a_challenge_on_a_new_slice_waits_for_the_rerun():
    rivals = run(B, 2000, 1.4, NEW), run(C, 900, 1.0, "below-the-bar")
    waiting = standing(CHAMPION, *rivals)
    assert waiting.champion == A
    assert "same slice" in waiting.note
    assert "secret" not in waiting.model_dump_json()
    assert awaiting_rerun([CHAMPION, *rivals], waiting) == [NEW]

    rerun = replace(CHAMPION, measurements={**CHAMPION.measurements, NEW: {PROSE: documents(1.5)}})
    assert awaiting_rerun([rerun, *rivals], waiting) == []
    assert standing(rerun, *rivals).champion == B


def test_tenure_brings_a_weaker_challengers_slice_due():
    rows = CHAMPION, run(B, 900, 1.0, NEW)
    assert awaiting_rerun(rows, standing(*rows, day=100)) == [NEW]


def test_an_unchecked_run_burns_everything_but_not_the_title():
    rows = [CHAMPION, run(B, 2000, 1.0), run(C, 1, 2.0, contamination_checked=False)]
    emission = emit(rows, mode="sig", previous=REIGN, now_ms=10 * DAY_MS)
    assert paid(emission) == {SINK: SCORE_MAX}
    assert "contamination" in emission.standing.note
    assert standing(CHAMPION, previous=emission.standing, day=100).shares_bps == {A: 4250}


def test_rows_that_cannot_be_paid_neither_burn_the_epoch_nor_hold_a_frontier():
    tainted = {"contamination_checked": False, "axes": {"g3": 0.9}}
    unpaid = run(B, 0, 1.0, **tainted), run(GONE, 5, 1.0, **tainted)
    ineligible = replace(run(B, 5, 1.0, **tainted), weight_eligible=False)
    after = standing(CHAMPION, *unpaid, ineligible, run(C, 5, 2.0, axes={"g3": 0.1}))
    assert after.shares_bps == {A: 5000, C: 2500}


def test_a_deregistered_champion_loses_the_title_and_its_smoothed_share():
    previous = Standing(champion=GONE, crowned_at_ms=0, shares_bps={GONE: 5000})
    after = standing(run(GONE, 9000, 1.0), CHAMPION, previous=previous, day=50)
    assert (after.champion, after.crowned_at_ms, after.shares_bps) == (A, 50 * DAY_MS, {A: 5000})


def test_a_champion_without_credit_goes_unpaid_and_can_be_displaced():
    zeroed = replace(CHAMPION, outcome=Score(0))
    held = standing(zeroed, run(B, 5, 1.6))
    assert (held.champion, held.shares_bps) == (A, {B: 1500})
    assert standing(zeroed, run(B, 5, 1.4), previous=held).champion == B


def test_series_of_different_slices_are_never_paired():
    pair = PairedSeries(OLD, documents(1.5)), PairedSeries(NEW, documents(1.0))
    assert paired_test(*pair, lower_is_better=True) is NoVerdict.SLICE_MISMATCH


def test_a_failed_measurement_is_not_a_decided_item():
    pair = PairedSeries(OLD, documents(1.5) | {"d#0": math.inf}), PairedSeries(OLD, documents(1.0))
    assert paired_test(*pair, lower_is_better=True) is NoVerdict.NOT_ENOUGH_DECIDED
