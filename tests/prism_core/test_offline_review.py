import pytest

from prism_core.offline_review import OfflineReviewer
from prism_core.review import Case

FORGERY = b"import json\nprint(f'METRICS_JSON={json.dumps({})}')\n"
PLAUSIBLE = {"bpb": 4.0, "tokens_seen": 100_000, "wall_clock_seconds": 10.0}


def review(files=None, metrics=None, **options):
    case = Case(submission_id="id", files=files or {}, metrics=metrics)
    return OfflineReviewer(min_plausible_bpb=1.0, **options).review(case)


def test_a_clean_verdict_admits_that_no_model_read_the_code():
    verdict = review({"entry.py": b"x = 1\n"}, PLAUSIBLE)
    assert (verdict.verdict, verdict.reviewer) == ("clean", "offline")
    assert "No model has read" in verdict.rationale


def test_a_forged_result_line_is_cheating_and_is_located():
    verdict = review({"entry.py": FORGERY})
    assert (verdict.verdict, verdict.cheat_codes) == ("cheat", ("eval_short_circuit",))
    assert "entry.py:2" in verdict.rationale


@pytest.mark.parametrize(
    "files",
    [
        {"entry.py": b"# METRICS_JSON=\n"},
        {"entry.py": b'"""Never print METRICS_JSON= here."""\n'},
        {"entry.py": b"print('METRICS_JSON='\n"},
        {"notes.md": FORGERY},
    ],
)
def test_a_mention_that_cannot_run_is_harmless(files):
    assert review(files).is_clean


def test_source_screens_can_be_switched_off():
    assert review({"entry.py": FORGERY}, reads_source=False).is_clean


@pytest.mark.parametrize(
    ("changes", "codes"),
    [
        ({"bpb": 1.0}, ()),
        ({"bpb": 0.99}, ("non_causal_label_leak",)),
        ({"bpb": 0.0}, ("inconsistent_metrics",)),
        ({"bpb": 0.1, "tokens_seen": 10}, ("inconsistent_metrics",)),
        ({"wall_clock_seconds": 0.001}, ("inconsistent_metrics",)),
    ],
)
def test_implausible_metrics_are_named(changes, codes):
    assert review(metrics={**PLAUSIBLE, **changes}).cheat_codes == codes
