import pytest

from eval_packs.groups.g5_long_context.measures import accuracy_by_length, lstar


def test_the_metrics_present_at_a_length_weigh_the_same():
    cells = {
        ("ruler", "vt", 4096): 1.0,
        ("ruler", "qa", 4096): 0.5,
        ("babilong", "qa1", 4096): 0.25,
        ("ruler", "vt", 65536): 0.2,
    }
    assert accuracy_by_length(cells) == {4096: 0.5, 65536: 0.2}


@pytest.mark.parametrize(
    ("by_length", "expected"),
    [
        ({4096: 0.8, 8192: 0.75, 16384: 0.7}, 8192),
        ({4096: 0.8, 8192: 0.72}, 8192),
        ({4096: 0.8, 8192: 0.1, 16384: 0.8}, 16384),
        ({4096: 0.26, 8192: 0.24}, 4096),
        ({4096: 0.25, 8192: 0.25}, 8192),
        ({8192: 0.9, 4096: 0.24}, 0),
        ({}, 0),
    ],
)
def test_lstar_is_the_longest_length_that_keeps_nine_tenths_and_the_floor(by_length, expected):
    assert lstar(by_length) == expected
