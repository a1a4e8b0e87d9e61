import pytest

from prism_core.wording import as_sentence, describe_wait


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        (as_sentence("training, step 24 of 200"), "Training, step 24 of 200."),
        (as_sentence("waiting for SSH:\n  refused."), "Waiting for SSH: refused."),
        # The first release stored these.
        ("a free pod: all 1 are in use", "Waiting for a free pod: all 1 are in use."),
        ("its audit, which is under way", "Waiting for its audit, which is under way."),
        ("its pod: training: step 3 of 8", "Waiting for its pod: training: step 3 of 8."),
        ("B200s are out of capacity on Lium.", "B200s are out of capacity on Lium."),
    ],
)
def test_a_stored_reason_for_waiting_is_shown_as_a_sentence(stored, shown):
    assert describe_wait(stored) == shown
