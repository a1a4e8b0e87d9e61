"""Everything that ranks scores agrees with the one ranking."""

import random

from prism_core.eligibility import best_first
from prism_core.emission.credit import ScoreRow, best_rows, credits, ranking
from prism_core.outcome import Score
from tests.support.rows import ALICE, BOB, CAROL, add_scored


def test_the_leaderboard_and_emission_rank_as_best_first_does(platform):
    rng = random.Random(15)
    for _ in range(30):
        add_scored(platform.store, rng.choice([ALICE, BOB, CAROL]), Score(rng.randrange(4)))
    with platform.store.read() as tx:
        ranked = best_first(tx.submissions.newest())
        assert tx.submissions.best(*platform.settings.pay_rules.contest, 99, 0) == ranked
    assert 10 < len(ranked) < 30
    rows = [ScoreRow(s.miner_hotkey, s.outcome, True, submission_id=s.id) for s in ranked]
    hotkeys = list(dict.fromkeys(row.hotkey for row in rows))
    rng.shuffle(rows)
    assert ranking(credits(rows)) == list(best_rows(rows)) == hotkeys
    assert best_rows(rows)[hotkeys[0]].submission_id == ranked[0].id
