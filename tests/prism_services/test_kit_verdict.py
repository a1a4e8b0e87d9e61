from xml.etree import ElementTree

import pytest

from prism_services.kit import plot
from prism_services.kit.verdict import judge, student_t


def judged(*gaps, margin=0.005):
    """A's loss varies far more by seed than the gaps do, so only a paired test sees them."""
    middle = (len(gaps) - 1) / 2
    losses = [2 + 0.01 * (n - middle) * 10 for n in range(len(gaps))]
    return judge([(a, a + gap) for a, gap in zip(losses, gaps, strict=True)], margin)


@pytest.mark.parametrize(
    ("degrees", "bound"), [(1, 12.7062), (2, 4.3027), (4, 2.7764), (9, 2.2622), (99, 1.9842)]
)
def test_the_bounds_are_those_of_the_tables(degrees, bound):
    assert student_t(degrees) == pytest.approx(bound, abs=1e-4)


def test_the_interval_is_that_of_students_own_sleep_data():
    a = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
    b = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]
    found = judge(list(zip(a, b, strict=True)), 0.005)
    assert (found.mean, *found.interval) == pytest.approx((1.58, 0.7001, 2.4599), abs=1e-4)
    assert found.margin == pytest.approx(0.005 * 0.75)


@pytest.mark.parametrize(
    ("gaps", "verdict", "words"),
    [
        ((-0.05, -0.051, -0.049), "better", "would put B first"),
        ((0.05, 0.051, 0.049), "worse", "would put A first"),
        ((-0.010, -0.011, -0.012), "better", "may be within the margin"),
        ((0, 0), "tie", "The whole interval is within"),
        ((-0.004, -0.0041, -0.0039), "tie", "B's loss is reliably lower"),
        ((0.02, -0.02, 0), "undecided", "about 18 seeds"),
        ((0.5, -0.5), "undecided", "over 100 seeds"),
        ((-0.5,), "undecided", "One seed"),
        ((0,), "undecided", "no interval"),
    ],
)
def test_the_verdict_follows_the_interval_and_the_margin(gaps, verdict, words):
    found = judged(*gaps)
    assert found.verdict == verdict and words in found.explanation
    assert (found.interval is None) == (len(gaps) == 1)


def test_the_margin_is_the_one_in_force():
    assert judged(0.05, 0.051, 0.049, margin=0.05).verdict == "tie"


@pytest.mark.parametrize("gaps", [(0,), (0, 0), (0.3, 0.4, 0.2)])
def test_the_plot_holds_every_mark_and_keeps_names_as_text(gaps):
    losses = {seed: (2, 2 + gap) for seed, gap in enumerate(gaps)}
    svg = plot.draw(("<b>&.zip", "a\x01\udcff.zip"), losses, found := judged(*gaps))
    root = ElementTree.fromstring(svg.encode())
    assert {"A: <b>&.zip", "B: a??.zip", found.headline, found.figures} <= {*root.itertext()}
    marks = [float(each.get("cx")) for each in root.findall("{*}circle")]
    assert len(marks) == 2 + 3 * (len(gaps) + 1) and all(0 < x < plot.WIDTH for x in marks)
